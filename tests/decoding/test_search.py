"""Search and sampling on scripted probabilities, which depend on the whole prefix."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf

from keras_caption import CaptionError
from keras_caption.decoding.beam import beam_search
from keras_caption.decoding.sampling import sample
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.decoding.steering import automaton
from keras_caption.layers.decoder import reverse_words
from keras_caption.layers.noise import Noise
from keras_caption.text.tokens import END, PAD
from tests.decoding.scripted import (
    SIZE,
    WORDS,
    constant_table,
    next_word,
    ngrams,
    random_table,
    score,
    scripted,
    unpack,
)


def search(table, images=1, phrases=(), **settings):
    settings, states = SearchSettings(**settings), automaton(phrases, SIZE)
    step, state = scripted(table, images, len(states) * settings.beam_width)
    return unpack(beam_search(step, state, states, settings))


def draw(table, lanes, seed=0, max_length=1, **sampling):
    settings = SearchSettings(max_length=max_length, no_repeat_ngram=2)
    noise = Noise(tf.constant([seed, 0]))
    found = sample(*scripted(table, 1, lanes), settings, SamplingSettings(**sampling), noise)
    return unpack(found)[0]


@pytest.mark.parametrize("phrases", [(), ((5,),), ((4, 4, 6),), ((6, 5), (4,))])
@pytest.mark.parametrize(("seed", "penalty", "order"), [(0, 0.0, 0), (1, 0.7, 2), (2, 1.5, 1)])
def test_a_wide_beam_equals_exhaustive_search(seed, penalty, order, phrases):
    table = random_table(seed)
    allowed = [
        words
        for length in (1, 2, 3)
        for words in itertools.product(WORDS, repeat=length)
        if not order or len(set(ngrams(words, order))) == len(ngrams(words, order))
        if all(phrase in ngrams(words, len(phrase)) for phrase in phrases)
    ]
    options = {"max_length": 3, "length_penalty": penalty, "no_repeat_ngram": order}
    for image, found in enumerate(search(table, 2, phrases, beam_width=40, **options)):
        expected = sorted(((score(table, image, w, penalty), w) for w in allowed), reverse=True)
        assert [words for words, _ in found] == [words for _, words in expected]
        assert [value for _, value in found] == pytest.approx([v for v, _ in expected], abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_width_one_is_greedy(seed):
    table = random_table(seed)
    for image, found in enumerate(search(table, 8, beam_width=1, max_length=6, no_repeat_ngram=0)):
        words = ()
        while len(words) < 6:
            choices = (*WORDS, END) if words else WORDS
            choice = max(choices, key=next_word(table, image, words).__getitem__)
            if choice == END:
                break
            words += (choice,)
        assert found[0][0] == words


def test_an_image_gets_the_same_captions_alone_as_in_a_batch():
    table = random_table(5)
    together, alone = (dict(search(table, images, max_length=8)[0]) for images in (6, 1))
    assert together == pytest.approx(alone, abs=1e-5)


def test_special_tokens_are_never_written_however_likely():
    table = constant_table([0.3, 0.3, 0.3, 0.06, 0.02, 0.01, 0.01])
    found = search(table, beam_width=5)[0] + draw(table, 50, max_length=5)
    assert len(found) == 55
    assert all(words and set(words) <= set(WORDS) for words, _ in found)


def test_when_no_caption_ends_the_best_unfinished_one_has_a_finite_score():
    table = constant_table([0, 0, 0, 0, 0.2, 0.7, 0.1])
    ((words, value), *_) = search(table, max_length=4, no_repeat_ngram=0)[0]
    assert words == (5, 5, 5, 5)
    assert np.isfinite(value)


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        ({}, [0.6, 0.3, 0.1]),
        ({"temperature": 0.5}, [36 / 46, 9 / 46, 1 / 46]),
        ({"temperature": 1e-12}, [1, 0, 0]),
        ({"top_k": 2}, [2 / 3, 1 / 3, 0]),
        ({"top_p": 0.5}, [1, 0, 0]),
        ({"top_p": 0.7}, [2 / 3, 1 / 3, 0]),
    ],
)
def test_sampling_follows_the_narrowed_distribution(sampling, expected):
    table = constant_table([0, 0.3, 0, 0.2, 0.3, 0.15, 0.05])
    counts = collections.Counter(words[0] for words, _ in draw(table, 4000, **sampling))
    assert [counts[word] / 4000 for word in WORDS] == pytest.approx(expected, abs=0.025)
    assert [counts[word] > 0 for word in WORDS] == [share > 0 for share in expected]


def test_samples_repeat_by_seed_and_are_scored_like_search_results():
    table = random_table(3)
    drawn = draw(table, 20, seed=1, max_length=6)
    assert drawn == draw(table, 20, seed=1, max_length=6) != draw(table, 20, seed=2, max_length=6)
    penalty = SearchSettings().length_penalty
    for words, value in drawn:
        assert value == pytest.approx(score(table, 0, words, penalty), abs=1e-4)


def test_reversing_keeps_the_end_token_last():
    tokens = tf.constant([[[4, 5, 6, END, PAD], [PAD] * 5]])
    assert reverse_words(tokens).numpy().tolist() == [[[6, 5, 4, END, PAD], [PAD] * 5]]


@pytest.mark.parametrize(
    "settings",
    [
        {"beam_width": 0},
        {"beam_width": 101},
        {"max_length": 301},
        {"length_penalty": np.nan},
        {"diversity": -1},
        {"diversity": np.nan},
        {"exclude": [3]},
        {"exclude": "x" * 101},
        {"start": "\udcff"},
    ],
)
def test_settings_past_a_limit_are_refused_by_name(settings):
    with pytest.raises(CaptionError, match=next(iter(settings))):
        SearchSettings(**settings)


def test_too_many_required_words_are_refused():
    with pytest.raises(CaptionError, match="Too many words"):
        automaton([(word,) for word in range(4, 10)], 10)
