"""Scores as counts for each image, so that they can be summed over any resample of the images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_caption.metrics.bleu import ORDERS, bleu, bleu_counts
from keras_caption.metrics.cider import cider_scores
from keras_caption.metrics.rouge import rouge_l
from keras_caption.metrics.tokenizer import Tokens


class Tally(NamedTuple):
    counts: np.ndarray  # [images, counts]
    of_totals: Callable[[np.ndarray], float]

    def value(self) -> float:
        return self.of_totals(self.counts.sum(axis=0))


def ratio(parts: ArrayLike, wholes: ArrayLike = 1) -> Tally:
    """The sum of `parts` over the sum of `wholes`, or 0 of nothing. By default, their mean."""
    counts = np.stack(np.broadcast_arrays(parts, wholes), axis=1).astype(np.float64)
    return Tally(counts, lambda totals: float(totals[0] / totals[1]) if totals[1] else 0.0)


def standard_tallies(
    candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]
) -> dict[str, Tally]:
    """BLEU with and without its brevity penalty, ROUGE-L and CIDEr.

    CIDEr keeps the whole set's n-gram weights in every resample.
    """
    counts = bleu_counts(candidates, references)

    def bleu_tally(order: int, penalty: bool) -> Tally:
        return Tally(counts, lambda totals: bleu(totals, penalty=penalty)[order - 1])

    return {
        **{f"bleu_{n}": bleu_tally(n, True) for n in ORDERS},
        **{f"bleu_{n}_no_penalty": bleu_tally(n, False) for n in ORDERS},
        "rouge_l": ratio(list(map(rouge_l, candidates, references))),
        "cider": ratio(cider_scores(candidates, references)),
    }
