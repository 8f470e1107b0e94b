"""CIDEr-D (Vedantam et al. 2015), which coco-caption reports as CIDEr."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

Sentence = Sequence[Hashable]
Ngram = tuple[Hashable, ...]

_MAX_ORDER = 4
_LENGTH_SIGMA = 6.0


class Vector(NamedTuple):
    """A sentence's tf-idf weights, their norm for each n-gram order, and its length."""

    weights: dict[Ngram, float]
    norms: list[float]
    length: int


class Cider:
    """Scores sentences, of words or token ids, with the n-gram weights of one set of images."""

    def __init__(self, references: Sequence[Sequence[Sentence]]) -> None:
        images_with: Counter[Ngram] = Counter()
        for group in references:
            images_with.update({ngram for reference in group for ngram in _ngrams(reference)})
        self._unseen_weight = math.log(len(references))
        self._idf = {
            ngram: self._unseen_weight - math.log(count)
            for ngram, count in images_with.items()
            if count > 1
        }

    def vector(self, sentence: Sentence) -> Vector:
        weights = {}
        squares = [0.0] * _MAX_ORDER
        for ngram, count in Counter(_ngrams(sentence)).items():
            weight = weights[ngram] = count * self._idf.get(ngram, self._unseen_weight)
            squares[len(ngram) - 1] += weight * weight
        return Vector(weights, [math.sqrt(square) for square in squares], len(sentence))

    def score(self, candidates: Iterable[Sentence], references: Sequence[Sentence]) -> list[float]:
        """The score, 0 to 10, of each of one image's candidates."""
        targets = [self.vector(reference) for reference in references]
        return [
            10 * sum(_similarity(vector, target) for target in targets) / len(targets)
            for vector in map(self.vector, candidates)
        ]


def cider_scores(
    candidates: Sequence[Sentence], references: Sequence[Sequence[Sentence]]
) -> list[float]:
    """Each image's score, with n-gram weights from these references."""
    cider = Cider(references)
    return [
        cider.score([candidate], group)[0]
        for candidate, group in zip(candidates, references, strict=True)
    ]


def _ngrams(sentence: Sentence) -> list[Ngram]:
    shifted = [sentence[start:] for start in range(_MAX_ORDER)]
    return [ngram for n in range(_MAX_ORDER) for ngram in zip(*shifted[: n + 1], strict=False)]


def _similarity(candidate: Vector, reference: Vector) -> float:
    overlaps = [0.0] * _MAX_ORDER
    for ngram, weight in candidate.weights.items():
        if target := reference.weights.get(ngram):
            overlaps[len(ngram) - 1] += min(weight, target) * target
    cosines = sum(
        overlap / (candidate.norms[order] * reference.norms[order])
        for order, overlap in enumerate(overlaps)
        if overlap
    )
    length_gap = (candidate.length - reference.length) / _LENGTH_SIGMA
    return cosines / _MAX_ORDER * math.exp(-(length_gap**2) / 2)
