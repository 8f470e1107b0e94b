import collections
import itertools

import pytest

from keras_caption.decoding import search
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.steering import Steering
from keras_caption.text.tokens import END
from tests.decoding.scripted import (
    WORDS,
    assert_ranked,
    every_caption,
    next_word,
    random_table,
    score,
    stepper,
    unpack,
)


def test_a_wide_diverse_beam_equals_exhaustive_search():
    table, settings = random_table(0), SearchSettings(beam_width=13, max_length=2, diversity=2)
    (found,) = unpack(search.search([stepper(table)], settings, Steering(include=[(5,)])))
    assert_ranked(found, {w: score(table, 0, w, 0.7) for w in every_caption(2) if 5 in w})


@pytest.mark.parametrize("seed", range(3))
def test_each_step_takes_the_best_after_paying_for_the_most_similar_pick(seed):
    table, price, length = random_table(seed), 0.8, 4

    def worth(words, picks):
        total = sum(next_word(table, 0, words[:i])[word] for i, word in enumerate(words))
        shared = [sum(word in (*pick, END) for word in words) for pick in picks]
        return total - price * max(shared, default=0)

    beam = [()]
    for time in range(length + 1):
        followers = WORDS * (time < length) + (END,) * (time > 0)
        options = [(*words, word) for words in beam if END not in words for word in followers]
        beam = [words for words in beam if END in words]
        while len(beam) < 3:
            beam.append(max(set(options) - set(beam), key=lambda words: worth(words, beam)))
    settings = SearchSettings(max_length=length, no_repeat_ngram=0, diversity=price)
    (found,) = unpack(search.propose(stepper(table), settings))
    assert_ranked(found, {words[:-1]: score(table, 0, words[:-1], 0.7) for words in beam})


@pytest.mark.parametrize("directions", [[False], [False, True]])
def test_captions_differ_more_and_the_best_is_no_worse(directions):
    steppers = [stepper(random_table(int(backward)), 30, backward) for backward in directions]
    plain, diverse = (
        unpack(search.search(steppers, SearchSettings(max_length=5, diversity=x))) for x in (0, 2)
    )

    def near_copies(beams):
        bags = [[collections.Counter(words) for words, _ in beam] for beam in beams]
        pairs = [pair for beam in bags for pair in itertools.combinations(beam, 2)]
        return sum(max((one - other).total(), (other - one).total()) < 2 for one, other in pairs)

    assert near_copies(diverse) < near_copies(plain)
    for ours, theirs in zip(diverse, plain, strict=True):
        assert len(dict(ours)) == 3 and ours[0][1] >= theirs[0][1] - 1e-5
        assert ours == sorted(ours, key=lambda caption: -caption[1])
