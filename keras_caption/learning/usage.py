"""How a lesson's captions use its words: which name one thing, and where each stands."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_caption.layers.learned_words import DETERMINERS, LEARNED, NOUNS, Kind

Ids = Sequence[int]

_STEM = 4  # letters, as "surfer" and "surfboard" share


class Usage(NamedTuple):
    """Of a word's mentions: how many there are, and the shares that are of each sort."""

    mentions: int
    after_article: float
    before_noun: float
    subject: float  # No other noun comes before it.
    first: float


def usage_of(word: int, captions: Sequence[Ids], kinds: np.ndarray) -> Usage:
    mentions: list[tuple[Any, ...]] = []
    for ids in captions:
        if word in ids:
            place = ids.index(word)
            before, after = kinds[list(ids[:place])], kinds[list(ids[place + 1 : place + 2])]
            earlier_nouns = np.isin(before, NOUNS + LEARNED) & (np.roll(before, -1) != Kind.OF)
            opener = before[before != Kind.MODIFIER][-1:]
            has_article, has_noun = np.isin(opener, DETERMINERS).any(), np.isin(after, NOUNS).any()
            mentions.append((has_article, has_noun, not earlier_nouns.any(), place == 0))
    return Usage(len(mentions), *np.mean(mentions or [(0, 0, 0, 0)], axis=0).tolist())


def families(
    words: Sequence[str], plurals: dict[str, str], in_photos: np.ndarray, in_captions: np.ndarray
) -> list[list[int]]:
    """The indices of the words, gathered by the thing that they name.

    Words for the same photos name one thing if they share a stem, or if no caption has both.
    The last two arguments say which words each photo and each caption has.
    """
    shared = in_photos.T.astype(int) @ in_photos
    mostly_shared = 2 * shared >= np.minimum.outer(shared.diagonal(), shared.diagonal())
    stems = [[_share_a_stem(one, other) for one in words] for other in words]
    linked = (shared > 0) & (np.array(stems) | (mostly_shared & ~(in_captions.T @ in_captions)))
    linked |= np.array([[plurals.get(one) == other for one in words] for other in words])
    return sorted(np.flatnonzero(group).tolist() for group in groups(linked | linked.T))


def groups(linked: np.ndarray) -> np.ndarray:
    """`[groups, items]`: the items that are linked, if only through others."""
    linked = linked | np.eye(len(linked), dtype=bool)
    for _ in range(len(linked).bit_length()):
        linked = linked @ linked
    return np.unique(linked, axis=0)


def _share_a_stem(one: str, other: str) -> bool:
    stem = os.path.commonprefix([one, other])
    return len(stem) >= _STEM and " " not in stem
