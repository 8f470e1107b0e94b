"""Bootstrap confidence intervals over the images of a scored set."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keras_caption.errors import CaptionError
from keras_caption.metrics.bleu import bleu, bleu_counts
from keras_caption.metrics.cider import cider_scores
from keras_caption.metrics.tokenizer import tokenize_aligned


def bootstrap_interval(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    baseline: Sequence[str] | None = None,
    samples: int = 1000,
    seed: int = 0,
) -> dict[str, tuple[float, float]]:
    """95% intervals of `bleu_4` and `cider`, or of their gain over `baseline`'s captions.

    CIDEr keeps the whole set's n-gram weights in every resample.
    """
    if samples < 1:
        raise CaptionError(f"`samples` is {samples}. Give a positive number, such as 1000.")
    scores = _resampled_scores(candidates, references, samples, seed)
    if baseline is not None:
        # The same seed draws the same images, which pairs the two systems.
        scores -= _resampled_scores(baseline, references, samples, seed)
    low, high = np.percentile(scores, [2.5, 97.5], axis=0).tolist()
    return {"bleu_4": (low[0], high[0]), "cider": (low[1], high[1])}


def _resampled_scores(
    candidates: Sequence[str], references: Sequence[Sequence[str]], samples: int, seed: int
) -> np.ndarray:
    """`[samples, 2]`: BLEU-4 and CIDEr of sets drawn with replacement."""
    tokens, groups = tokenize_aligned(candidates, references)
    counts, cider = bleu_counts(tokens, groups), np.array(cider_scores(tokens, groups))
    random = np.random.default_rng(seed)
    draws = (random.integers(len(tokens), size=len(tokens)) for _ in range(samples))
    return np.array([(bleu(counts[drawn].sum(axis=0))[3], cider[drawn].mean()) for drawn in draws])
