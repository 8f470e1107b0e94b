"""`exclude` and `start`: against exhaustive search, and in every architecture."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.decoding import search
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.decoding.steering import automaton, known_phrases, steering_of, with_ending
from keras_caption.layers.noise import Noise
from keras_caption.presets.architectures import ARCHITECTURES
from tests import support
from tests.decoding.scripted import (
    SIZE,
    WORDS,
    assert_ranked,
    constant_table,
    every_caption,
    ngrams,
    random_table,
    score,
    stepper,
    unpack,
)

LETTERS = kc.Vocabulary(["a", "b", "c"])
PIECES = kc.Vocabulary(["a", "ab", "##b"], "wordpiece")
PHOTO = support.draw_ball(support.COLOURS["red"], support.GROUNDS["snow"])


def steered(steppers, vocabulary, include=(), **wishes):
    settings = SearchSettings(**{"beam_width": 40, "max_length": 3, **wishes})
    steering = steering_of(vocabulary, settings, known_phrases(vocabulary, include))
    return unpack(search.search(steppers, settings, steering))


@pytest.mark.parametrize("directions", [[False], [True], [False, True]])
@pytest.mark.parametrize(
    "wishes",
    [
        {"exclude": ["a b", "c c a", "unheard of"], "include": ["b"]},
        {"start": "b a", "include": ["a c"]},
        {"start": "a a", "include": ["a"], "exclude": ["b"]},
    ],
)
def test_a_wide_steered_beam_equals_exhaustive_search(wishes, directions):
    def allowed(text):
        return (
            text.startswith(wishes.get("start", ""))
            and all(phrase in text for phrase in wishes.get("include", ()))
            and not any(phrase in text for phrase in wishes.get("exclude", ()))
        )

    tables = {backward: random_table(int(backward)) for backward in directions}
    steppers = [stepper(table, 2, backward) for backward, table in tables.items()]
    for image, found in enumerate(steered(steppers, LETTERS, **wishes)):
        expected = {
            words: np.mean([score(tables[b], image, words[:: 1 - 2 * b], 0.7) for b in tables])
            for words in every_caption(3)
            if allowed(LETTERS.decode(words))
        }
        assert_ranked(found, expected)


@pytest.mark.parametrize("backward", [False, True])
def test_word_pieces_cannot_get_round_a_wish(backward):
    def texts(**wishes):
        (found,) = steered([stepper(random_table(0), 1, backward)], PIECES, **wishes)
        return [PIECES.decode(words) for words, _ in found]

    assert not any("ab" in text.split() for text in texts(exclude="ab"))
    assert {text.split()[0] for text in texts(start="a")} == {"a"}


def test_a_backward_decoder_does_not_settle_for_the_shortest_captions_with_a_start():
    table = constant_table([0, 0, 0, 0.1, 0.001, 0.898, 0.001])
    wishes = {"start": "a", "beam_width": 1, "max_length": 5, "no_repeat_ngram": 0}
    ((words, _),) = steered([stepper(table, backward=True)], LETTERS, **wishes)[0]
    assert LETTERS.decode(words) == "a b b b b"


@pytest.mark.parametrize("seed", range(20))
def test_the_automaton_of_an_ending_accepts_just_what_it_should(seed):
    random = np.random.default_rng(seed)
    ending, *phrases = (tuple(random.choice(WORDS, random.integers(1, 4))) for _ in range(3))
    table = with_ending(automaton(phrases, SIZE), ending)
    for words in every_caption(6):
        state = functools.reduce(lambda state, word: table[state, word], words, 0)
        fits = words[-len(ending) :] == ending and all(p in ngrams(words, len(p)) for p in phrases)
        assert (state == len(table) - 1) == fits


def test_samples_keep_to_the_wishes():
    settings = SearchSettings(max_length=5, start="c a", exclude="b")
    options = (settings, SamplingSettings(), 30, Noise(tf.constant([0, 0])))
    steering = steering_of(LETTERS, settings)
    (drawn,) = unpack(search.draw(stepper(random_table(0)), *options, steering))
    texts = {LETTERS.decode(words) for words, _ in drawn}
    assert len(texts) > 1 and all(text.startswith("c a") and "b" not in text for text in texts)
    with pytest.raises(kc.CaptionError, match="direction forward"):
        search.draw(stepper(random_table(0), backward=True), *options, steering)


@pytest.mark.parametrize(
    ("wishes", "message"),
    [
        ({"include": ["b"], "exclude": "B"}, "cannot include 'b' and exclude 'B'"),
        ({"start": "a b c", "exclude": "b c"}, "cannot start with 'a b c' and exclude 'b c'"),
        ({"start": "a b c a"}, "max_length is 3"),
        ({"start": "a a", "no_repeat_ngram": 1}, "repeats itself"),
        ({"start": "a zebra"}, "cannot write 'zebra'"),
        ({"exclude": "?"}, "has none"),
    ],
)
def test_an_impossible_wish_is_refused_with_its_cause(wishes, message):
    with pytest.raises(kc.CaptionError, match=message):
        steered([], LETTERS, **wishes)


@pytest.mark.parametrize(
    ("architecture", "direction"),
    [*((name, "both") for name in ARCHITECTURES if name != "blstm"), ("blstm", "backward")],
)
def test_every_architecture_is_steered(architecture, direction):
    model = kc.load(support.FIXTURES / "models-v1" / f"{architecture}.keras")
    wishes = {"start": "A blue", "exclude": "snow", "include": "coal", "direction": direction}
    (found,) = model.search(PHOTO, **wishes)
    assert len(found) == 3
    for text, _ in found:
        assert text.startswith("a blue") and "coal" in text and "snow" not in text
    if architecture == "mrnn":
        with pytest.raises(kc.CaptionError, match="No caption satisfies"):
            model.caption(PHOTO, max_length=2, **wishes)


@pytest.mark.parametrize("backward", [False, True])
def test_only_function_words_and_words_asked_for_twice_may_repeat(backward):
    vocabulary, table = kc.Vocabulary(["a", "bus", "buses"]), random_table(0)
    (found,) = steered([stepper(table, 1, backward)], vocabulary, no_repeat_words=True)
    expected = {
        words: score(table, 0, words[:: 1 - 2 * backward], 0.7)
        for words in every_caption(3)
        if vocabulary.decode(words).count("bus") <= 1
    }
    assert_ranked(found, expected)
    wishes = {"no_repeat_words": True, "include": ["bus", "buses"]}
    assert steered([stepper(table, 1, backward)], vocabulary, **wishes)[0]


def test_fine_tuning_in_another_language_lets_words_repeat():
    english = kc.Vocabulary("a the and of with in on is dog".split())  # noqa: SIM905
    model = support.tiny_model("nic", english)
    model.set_search_defaults(no_repeat_words=True)
    for words, kept in [("a quokka", True), ("on a vu une femme et un chien", False)]:
        defaults = model.extended(kc.Vocabulary(words.split())).generator.defaults
        assert defaults.no_repeat_words == kept
