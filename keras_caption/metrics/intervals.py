"""Bootstrap confidence intervals over the images of a scored set."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keras_caption.errors import CaptionError
from keras_caption.metrics.tallies import Tally, standard_tallies
from keras_caption.metrics.tokenizer import tokenize_aligned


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


def bootstrap_interval(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    baseline: Sequence[str] | None = None,
    samples: int = 1000,
    seed: int = 0,
) -> dict[str, tuple[float, float]]:
    """95% intervals of `bleu_4` and `cider`, or of their gain over `baseline`'s captions."""
    own = standard_tallies(*tokenize_aligned(candidates, references))
    other = {} if baseline is None else standard_tallies(*tokenize_aligned(baseline, references))
    return {
        key: interval(own[key], other.get(key), samples=samples, seed=seed)
        for key in ("bleu_4", "cider")
    }
