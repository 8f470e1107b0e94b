"""The little English that a new noun needs. The model itself tells which words are nouns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding.generator import Generator
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.layers.learned_words import LEARNED, Kind
from keras_caption.text.english import plural_of, takes_an
from keras_caption.text.tokens import END, START

_AFTER_A_NOUN = "in on with of is at that near next by has for under sitting standing"
_CLOSED_CLASSES = {
    Kind.OTHER: f"{_AFTER_A_NOUN} are there this these it they he she who someone something up",
    Kind.A: "a",
    Kind.AN: "an",
    Kind.THE: "the his her its their",
    Kind.NUMBER: "two three four five six several many",
    Kind.OF: "of",
    Kind.MODIFIER: "and",
}
_PEOPLE = "man men woman women person people boy boys girl girls child children guy lady kid kids"
_NOUN_SHARE = 0.25  # A word is a noun if the phrase ends after "a" and it at least this often.
_WORDS_AT_ONCE = 1024


class Grammar(NamedTuple):
    kinds: np.ndarray  # by id
    plurals: dict[int, int]  # by the singular's id
    people: list[int]

    @property
    def is_english(self) -> bool:
        return bool(np.any(self.kinds == Kind.A))

    def kind_of_new(self, word: str, has_article: bool = True) -> Kind:
        if not self.is_english:
            return Kind.LEARNED
        if not has_article:
            return Kind.LEARNED_NAME
        return Kind.LEARNED_AFTER_AN if takes_an(word) else Kind.LEARNED


def grammar_of(generator: Generator) -> Grammar:
    """For another language than English, nearly every kind is `OTHER`."""
    vocabulary, decoder = generator.vocabulary, generator.decoders[0]
    ids, kinds, plurals = vocabulary.ids, np.zeros(len(vocabulary), np.int32), {}

    def ids_of(words: str) -> list[int]:
        return [index for word in words.split() for index in vocabulary.forms_of(word)]

    signs = [i for i in range(END + 1, len(ids)) if not any(map(str.isalnum, vocabulary.tokens[i]))]
    if "a" in ids and not {"on", "in", "with"}.isdisjoint(ids) and _leads_with_a(generator):
        ends = _share_of([END, *signs, *ids_of(_AFTER_A_NOUN)], decoder, _first_a(generator))
        kinds[END + 1 :] = np.where(ends >= _NOUN_SHARE, Kind.NOUN, Kind.MODIFIER)[END + 1 :]
        for kind, words in _CLOSED_CLASSES.items():
            kinds[ids_of(words)] = kind
        kinds[signs] = Kind.OTHER
        nouns = np.flatnonzero(kinds == Kind.NOUN).tolist()
        found = {noun: ids.get(plural_of(vocabulary.tokens[noun]), noun) for noun in nouns}
        plurals = {noun: plural for noun, plural in found.items() if plural != noun}
        kinds[list(plurals)], kinds[list(plurals.values())] = Kind.SINGULAR, Kind.PLURAL
    kinds[vocabulary.continuations] = Kind.CONTINUATION
    before = generator.stages.learned_words.lexicon.kinds_of(len(vocabulary))
    return Grammar(np.where(np.isin(before, LEARNED), before, kinds), plurals, ids_of(_PEOPLE))


def next_words(decoder: Decoder, features: Features, prefixes: np.ndarray) -> np.ndarray:
    """Log-probabilities `[images, lanes, vocabulary]` after `prefixes` `[images, lanes, time]`."""
    inputs = np.pad(prefixes.transpose(2, 0, 1), [(1, 0), (0, 0), (0, 0)], constant_values=START)
    hidden, _ = decoder.unroll(decoder.embed(inputs), decoder.read(features, None), None)
    return tf.nn.log_softmax(decoder.project(hidden[-1])).numpy()


def average_photo(decoder: Decoder) -> Features:
    shape = [1, 1 + decoder.sizes.locations, decoder.sizes.channels]
    return Features.unpack(tf.zeros(shape, decoder.compute_dtype))


def _leads_with_a(generator: Generator) -> bool:
    """Other languages have the word too, and their captions may quote some English."""
    decoder = generator.decoders[0]
    first = next_words(decoder, average_photo(decoder), np.zeros((1, 1, 0), np.int32))
    return _first_a(generator) in np.argsort(-first[0, 0])[:5]


def _first_a(generator: Generator) -> int:
    return generator.vocabulary.phrase("a", opens_caption=True)[0]


def _share_of(followers: list[int], decoder: Decoder, article: int) -> np.ndarray:
    """By id, how likely one of `followers` is after the article and that token."""
    size, photo = decoder.sizes.vocabulary, average_photo(decoder)
    prefixes = np.stack([np.full(size, article), np.arange(size)], axis=1).astype(np.int32)
    parts = np.split(prefixes, range(_WORDS_AT_ONCE, size, _WORDS_AT_ONCE))
    chances = (np.exp(next_words(decoder, photo, part[None])[0][:, followers]) for part in parts)
    return np.concatenate([each.sum(axis=1) for each in chances])
