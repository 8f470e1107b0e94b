"""The words that a model learned after training: on which photos, and where in a sentence."""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.layers.features import Features
from keras_caption.layers.memory import directions
from keras_caption.layers.named import NamedWeights

VERSION = 1

LOWEST_OFFSET, HIGHEST_OFFSET = -20.0, 2.0


class Kind(enum.IntEnum):
    """A token's class, as far as putting one noun in another's place needs it."""

    OTHER = 0
    A = enum.auto()
    AN = enum.auto()
    THE = enum.auto()  # and "his", "her" and so on
    NUMBER = enum.auto()  # of two or more
    OF = enum.auto()
    MODIFIER = enum.auto()
    SINGULAR = enum.auto()
    PLURAL = enum.auto()
    NOUN = enum.auto()  # of which the model knows no plural
    CONTINUATION = enum.auto()  # a word piece that carries on a word
    LEARNED = enum.auto()
    LEARNED_AFTER_AN = enum.auto()
    LEARNED_NAME = enum.auto()  # takes no article


DETERMINERS = (Kind.A, Kind.AN, Kind.THE, Kind.NUMBER)
NOUNS = (Kind.SINGULAR, Kind.PLURAL, Kind.NOUN)
LEARNED = (Kind.LEARNED, Kind.LEARNED_AFTER_AN, Kind.LEARNED_NAME)


class Term(NamedTuple):
    """The learned words for one thing, by id. A caption holds one of them at most."""

    forms: list[int]  # The first one's detector speaks for all.
    untrained: list[int]  # the forms that no caption showed, which a decoder does not write itself
    plurals: list[tuple[int, int]]  # (singular, plural)
    swaps: list[tuple[int, int]]  # (known word, the form to put in its place), best first
    subject: int  # the form that may replace a caption's subject, or 0
    context: Sequence[tuple[int, float]] = ()  # (known word, logit offset) where the thing is seen


@dataclasses.dataclass(frozen=True)
class Lexicon:
    """The learned words' place in a sentence. It is stored in the model's config."""

    terms: tuple[Term, ...] = ()
    kinds: tuple[int, ...] = ()  # by id
    people: tuple[int, ...] = ()  # the ids of "man", "girls" and so on

    @property
    def untrained(self) -> list[int]:
        return [form for term in self.terms for form in term.untrained]

    def kinds_of(self, size: int) -> np.ndarray:
        """For a vocabulary that may have grown since."""
        return np.pad(np.array(self.kinds, np.int32), (0, size - len(self.kinds)))

    def context_table(self, size: int) -> np.ndarray:
        """`[terms, size]`, of the terms' logit offsets."""
        table = np.zeros((len(self.terms), size), np.float32)
        for row, term in zip(table, self.terms, strict=True):
            for token, offset in term.context:
                row[token] = offset
        return table

    def with_terms(self, terms: list[Term], kinds: np.ndarray, people: list[int]) -> Lexicon:
        """A term gives way to a new one that shares a word with it."""
        anew = {form for term in terms for form in term.forms}
        kept = [term for term in self.terms if anew.isdisjoint(term.forms)]
        return Lexicon((*kept, *terms), tuple(kinds.tolist()), tuple(people))

    def get_config(self) -> dict[str, Any] | None:
        terms = [term._asdict() for term in self.terms]
        words = {"kinds": list(self.kinds), "people": list(self.people)}
        return {"version": VERSION, "terms": terms, **words} if terms else None

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any] | None, size: int, detected: tuple[int, ...]
    ) -> Lexicon:
        if config is None:
            return cls()
        try:
            if config["version"] != VERSION:
                raise CaptionError(
                    f"The model's learned words have version {config['version']}, and this "
                    f"keras-caption reads version {VERSION}. Upgrade keras-caption."
                )
            terms = tuple(Term(**term) for term in config["terms"])
            read = cls(terms, tuple(config["kinds"]), tuple(map(int, config["people"])))
            read.kinds_of(size)
            fit = all(_fits(term, size, detected) for term in read.terms)
            if fit and np.isfinite(read.context_table(size)).all():
                return read
        except (LookupError, TypeError, ValueError):
            pass
        raise CaptionError("The model's list of learned words is damaged. Copy the file again.")


def _fits(term: Term, size: int, detected: tuple[int, ...]) -> bool:
    pairs = [(first, second) for first, second in (*term.plurals, *term.swaps)]
    ids = itertools.chain(term.forms, [term.subject], *pairs, dict(term.context))
    has_detectors = {term.forms[0], *term.untrained} <= set(detected)
    return has_detectors and all(isinstance(each, int) and 0 <= each < size for each in ids)


class LearnedWords(NamedWeights):
    """The words that `learn` added: a detector for each of `ids`, and their lexicon.

    A detector is a linear score of the photo, added to its word's logit at every step of a search.
    It sees its thing where the score is above 0.
    """

    def __init__(self, ids: Iterable[int], vocabulary: int, channels: int):
        super().__init__(autocast=False)
        self.lexicon = Lexicon()
        self.ids = tuple(ids)
        self._placement = (np.array(self.ids)[:, None] == np.arange(vocabulary)).astype(np.float32)
        fixed = {"initializer": "zeros", "trainable": False, "autocast": False}
        self.kernel = self.add_weight((len(self.ids), channels), name="kernel", **fixed)
        self.bias = self.add_weight((len(self.ids),), name="bias", **fixed)
        self.built = True

    def restore_lexicon(self, config: Mapping[str, Any] | None) -> None:
        self.lexicon = Lexicon.from_config(config, self._placement.shape[1], self.ids)

    def assign(self, ids: Iterable[int], kernel: np.ndarray, bias: np.ndarray | float) -> None:
        slots = list(map(self.ids.index, ids))
        for variable, value in ((self.kernel, kernel), (self.bias, bias)):
            table = variable.numpy()
            table[slots] = value
            variable.assign(table)

    def share(self, pairs: Sequence[tuple[int, int]]) -> None:
        """The second word of each pair gets the first one's detector."""
        slots = [self.ids.index(first) for first, _ in pairs]
        seconds = [second for _, second in pairs]
        self.assign(seconds, self.kernel.numpy()[slots], self.bias.numpy()[slots])

    def switch_off(self, ids: np.ndarray) -> None:
        """For words that go on to be trained like any other: a detector would overrule that."""
        kept = 1 - self._placement[:, ids].sum(axis=1)
        self.kernel.assign(self.kernel * kept[:, None])
        self.bias.assign(self.bias * kept)

    def offsets(self, features: Features) -> tf.Tensor | None:
        """`[images, 1, vocabulary]`, or None without learned words.

        Known words get exactly 0, unless a detector sees its thing.
        """
        if not len(self._placement):
            return None
        scores = self._scores(features)
        offsets = tf.clip_by_value(scores, LOWEST_OFFSET, HIGHEST_OFFSET)
        if untrained := self.lexicon.untrained:
            offsets = tf.where((scores > 0) & np.isin(self.ids, untrained), LOWEST_OFFSET, offsets)
        offsets = tf.matmul(offsets, self._placement)
        context = self.lexicon.context_table(self._placement.shape[1])
        if len(terms := np.flatnonzero(context.any(axis=1)).astype(np.int32)):
            seen = tf.cast(tf.gather(self.term_scores(features), terms, axis=1) > 0, tf.float32)
            seen /= tf.maximum(tf.reduce_sum(seen, axis=1, keepdims=True), 1.0)
            offsets += tf.matmul(seen, context[terms])
        return tf.expand_dims(offsets, 1)

    def term_scores(self, features: Features) -> tf.Tensor:
        """`[images, terms]`, for the terms of the lexicon."""
        slots = [self.ids.index(term.forms[0]) for term in self.lexicon.terms]
        return tf.gather(self._scores(features), slots, axis=1)

    def _scores(self, features: Features) -> tf.Tensor:
        return tf.matmul(directions(features), self.kernel, transpose_b=True) + self.bias
