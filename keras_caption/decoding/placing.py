"""Putting a learned word into a finished caption, in the place of a word that the model knew.

A decoder writes its best sentences with the words that it was trained on. So if a detector sees
its thing and the caption does not name it, "a brown bear on a rock" becomes "an echidna on a rock".
It takes only integer ops on fixed shapes, so both exports do the same.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_caption.decoding.stage import Candidates, Request
from keras_caption.decoding.steering import Steering
from keras_caption.layers.features import Features
from keras_caption.layers.learned_words import DETERMINERS, LEARNED, NOUNS, Kind, LearnedWords, Term
from keras_caption.text.tokens import PAD
from keras_caption.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class Placing:
    """The stage."""

    learned_words: LearnedWords
    vocabulary: Vocabulary

    def __call__(self, candidates: Candidates, features: Features, request: Request) -> Candidates:
        placer = Placer(self.learned_words, self.vocabulary, request.steering)
        return candidates.rewritten(placer.place(candidates.tokens, features), request)


class Placer:
    """It leaves alone every word that `steering` names. Tokens are `[images, lanes, time]`."""

    def __init__(self, learned: LearnedWords, vocabulary: Vocabulary, steering: Steering):
        size = len(vocabulary)
        self._articles = [vocabulary.ids.get(word, PAD) for word in ("a", "an")]
        self._learned, self._terms = learned, learned.lexicon.terms
        self._kinds = learned.lexicon.kinds_of(size)
        self._first_free = len(steering.start)
        self._required = np.isin(np.arange(size), list(itertools.chain(*steering.include)))
        self._excluded = np.isin(np.arange(size), [edge.token for edge in steering.exclude])
        self._plural = np.arange(size, dtype=np.int32)
        for singular, plural in itertools.chain(*(term.plurals for term in self._terms)):
            self._plural[singular] = plural

    def place(self, tokens: tf.Tensor, features: Features) -> tf.Tensor:
        scores, term = tf.math.top_k(self._learned.term_scores(features), 1)
        kinds = tf.gather(self._kinds, tokens)
        head, word = self._choose(tokens, kinds, term)
        placed, allowed = self._replace(tokens, kinds, head, word)
        return tf.where(allowed & (scores[:, :, None] > 0), placed, tokens)

    def _choose(
        self, tokens: tf.Tensor, kinds: tf.Tensor, term: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Where, and which word, or `PAD` for none: both `[images, lanes, 1]`.

        A learned word that is there already comes first, then the term's swaps, then the subject.
        """
        length, following = tokens.shape[2], _next(kinds)
        known, forms = (tf.gather(table, term)[:, :, None] for table in _swap_tables(self._terms))
        ranks = np.arange(known.shape[-1] + 2, 2, -1, dtype=np.int32)
        matches = _ones((tokens[..., None] == known) & (known != PAD))
        subject = tf.gather(np.array([each.subject for each in self._terms], np.int32), term)[
            :, :, None
        ]
        plural = tf.gather(self._plural, subject)
        subject = tf.where(kinds == Kind.PLURAL.value, plural * _ones(plural != subject), subject)
        rank = tf.reduce_max(matches * ranks, axis=-1)
        words = tf.where(rank > 0, tf.reduce_max(matches * forms, axis=-1), subject)
        rank = tf.maximum(rank, self._rank_as_subject(tokens, kinds, term))
        rank *= _ones(following != Kind.CONTINUATION.value)
        is_learned = _among(kinds, LEARNED)
        rank, words = tf.where(is_learned, ranks[0] + 1, rank), tf.where(is_learned, tokens, words)
        earliest_best = tf.reduce_max(rank * length + _times(tokens)[::-1], -1, keepdims=True)
        head = length - 1 - earliest_best % length
        return head, _at(words * tf.minimum(rank, 1), head)

    def _rank_as_subject(self, tokens: tf.Tensor, kinds: tf.Tensor, term: tf.Tensor) -> tf.Tensor:
        """2 for a noun, but 1 for a person if the word is only a name: people wear or hold it."""
        only_named = np.array([each.forms[0] in each.untrained for each in self._terms], np.int32)
        people = np.array(
            np.isin(np.arange(len(self._kinds)), self._learned.lexicon.people), np.int32
        )
        rank = 2 - tf.gather(people, tokens) * tf.gather(only_named, term)[:, :, None]
        # "A photo of" and "a group of" only lead up to the subject.
        return rank * _ones(_among(kinds, NOUNS) & (_next(kinds) != Kind.OF.value))

    def _replace(
        self, tokens: tf.Tensor, kinds: tf.Tensor, head: tf.Tensor, word: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The captions with `word` for the phrase around `head`, and whether that may be done."""
        time, is_new = _times(tokens), word != _at(tokens, head)
        is_name = tf.gather(self._kinds, word) == Kind.LEARNED_NAME.value
        is_singular = kinds == Kind.SINGULAR.value
        describes = (kinds == Kind.MODIFIER.value) | (is_singular & (time == head - 1))
        opening = tf.reduce_max(tf.where((time < head) & ~describes, time, -1), -1, keepdims=True)
        opener = _at(kinds, opening)
        word = tf.where(opener == Kind.NUMBER.value, tf.gather(self._plural, word), word)
        # The old noun's adjectives go with it, as "teddy" and "polar" must. A name has no article.
        whole = _among(opener, DETERMINERS) & (is_new | is_name)
        begin = tf.where(whole, opening + 1 - _ones(is_name), head)
        is_compound = _ones(is_singular & (_next(kinds) == Kind.SINGULAR.value))
        end = head + _at(is_compound, head)

        padded = tf.pad(tokens, [[0, 0], [0, 0], [0, len(time)]])
        placed = tf.gather(padded, time + _ones(time > begin) * (end - begin), batch_dims=2)
        placed = tf.where(time == begin, word, placed)
        placed = self._with_article(placed, (time == begin - 1) & (time >= self._first_free), word)
        fixed = _ones(time < self._first_free) + tf.gather(
            np.array(self._required, np.int32), tokens
        )
        lost = tf.reduce_max(fixed * _ones((time >= begin) & (time <= end)), -1, keepdims=True)
        banned = tf.gather(np.array(self._excluded, np.int32), word)
        return placed, (word != PAD) & (lost + banned == 0)

    def _with_article(self, tokens: tf.Tensor, before: tf.Tensor, word: tf.Tensor) -> tf.Tensor:
        """Makes "a" or "an" at the places `before` suit the word."""
        articles, (a, an) = np.flatnonzero(np.isin(self._kinds, (Kind.A, Kind.AN))), self._articles
        if not {a, an} <= {*articles} or (self._required | self._excluded)[articles].any():
            return tokens
        suitable = np.where(self._kinds == Kind.LEARNED_AFTER_AN, an, a).astype(np.int32)
        wanted, kinds = tf.gather(suitable, word), self._kinds
        is_wrong = _among(tokens, articles) & (tf.gather(kinds, tokens) != tf.gather(kinds, wanted))
        return tf.where(before & is_wrong, wanted, tokens)


def _swap_tables(terms: Sequence[Term]) -> np.ndarray:
    """`[2, terms, most swaps]`: the known words and their replacements, then padding."""
    table = np.zeros((len(terms), max(1, *(len(term.swaps) for term in terms)), 2), np.int32)
    for rows, term in zip(table, terms, strict=True):
        rows[: len(term.swaps)] = np.reshape(term.swaps, (-1, 2))
    return table.transpose(2, 0, 1)


def _times(tokens: tf.Tensor) -> np.ndarray:
    return np.arange(tokens.shape[2], dtype=np.int32)


def _at(values: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
    """`[images, lanes, 1]`; 0 for a place before the start."""
    return tf.reduce_sum(values * _ones(place == _times(values)), axis=-1, keepdims=True)


def _next(values: tf.Tensor) -> tf.Tensor:
    return tf.pad(values[:, :, 1:], [[0, 0], [0, 0], [0, 1]])


def _among(values: tf.Tensor, wanted: Sequence[int] | np.ndarray) -> tf.Tensor:
    return tf.reduce_max(_ones(values[..., None] == np.array(wanted, np.int32)), axis=-1) > 0


def _ones(flags: tf.Tensor) -> tf.Tensor:
    return tf.cast(flags, tf.int32)
