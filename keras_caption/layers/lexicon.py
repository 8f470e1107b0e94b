"""What a model knows of its learned words' place in a sentence. It is stored in its config."""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_caption.errors import CaptionError

VERSION = 1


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
