"""Scores as counts for each image, and their confidence intervals over resamples of the images."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_caption.errors import CaptionError

FEWEST_IMAGES_TO_JUDGE_BY = 20  # Below this, neither a score nor its interval can be trusted.
FEWEST_IMAGES_FOR_A_FIRM_SCORE = 100


class Tally(NamedTuple):
    counts: np.ndarray  # [images, counts]
    of_totals: Callable[[np.ndarray], float]

    def value(self) -> float:
        return self.of_totals(self.counts.sum(axis=0))


def ratio(parts: ArrayLike, wholes: ArrayLike = 1) -> Tally:
    """The sum of `parts` over the sum of `wholes`, or 0 of nothing. By default, their mean."""
    counts = np.stack(np.broadcast_arrays(parts, wholes), axis=1).astype(np.float64)
    return Tally(counts, lambda totals: float(totals[0] / totals[1]) if totals[1] else 0.0)


def interval(
    tally: Tally, baseline: Tally | None = None, *, samples: int = 1000, seed: int = 0
) -> tuple[float, float]:
    """The 95% interval of a score, or of its gain over `baseline` on the same images."""
    if samples < 1:
        raise CaptionError(f"`samples` is {samples}. Give a positive number, such as 1000.")
    random, images = np.random.default_rng(seed), len(tally.counts)
    values = []
    for _ in range(samples):
        # Both systems are scored on the same draw, which is what pairs them.
        times_drawn = np.bincount(random.integers(images, size=images), minlength=images)
        less = baseline.of_totals(times_drawn @ baseline.counts) if baseline else 0.0
        values.append(tally.of_totals(times_drawn @ tally.counts) - less)
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return low, high
