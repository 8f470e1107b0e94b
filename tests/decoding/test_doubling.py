"""No word follows itself, unless the training captions do that."""

import itertools

import pytest

import keras_caption as kc
from keras_caption.decoding import search
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.steering import steering_of
from tests.decoding.scripted import every_caption, random_table, stepper, unpack

WORDS = kc.Vocabulary(["hund", "läuft", "sehr"])
PIECES = kc.Vocabulary(["hund", "lau", "##ft"], "wordpiece")


def captions(vocabulary, doubled, backward=False, **settings):
    settings = SearchSettings(beam_width=100, max_length=4, **settings)
    steering = steering_of(vocabulary, settings, doubled=doubled)
    (found,) = unpack(search.propose(stepper(random_table(0), 1, backward), settings, steering))
    return {vocabulary.decode(ids) for ids, _ in found}


def doubles(caption):
    return {one for one, other in itertools.pairwise(caption.split()) if one == other}


def test_only_the_words_that_the_captions_double_may_be_doubled():
    doubled = WORDS.doubled(["Hund läuft sehr, sehr", "Hund", "Hund läuft Hund läuft", ""])
    assert doubled == {WORDS.ids["sehr"]}
    possible = set(map(WORDS.decode, every_caption(4)))
    found = captions(WORDS, doubled, no_repeat_ngram=4)
    assert found == {caption for caption in possible if doubles(caption) <= {"sehr"}}


@pytest.mark.parametrize("backward", [False, True])
def test_a_word_of_several_pieces_is_not_doubled_either(backward):
    assert PIECES.doubled(["lauft lauft", "hund lauftft"]) == {PIECES.ids["lau"]}
    found = captions(PIECES, (), backward)
    assert {"lauft hundft", "lauftft"} <= found
    assert found.isdisjoint({"lauft lauft", "hund hund"})


def test_a_user_may_ask_for_a_doubled_word():
    assert "hund hund" in captions(WORDS, (), start="hund hund")
    assert "hund hund" in captions(WORDS, (), start="hund", no_repeat_ngram=0)
