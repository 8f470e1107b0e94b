"""Corpus BLEU (Papineni et al. 2002) from counts per image, which can be resampled and summed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from nltk.translate.bleu_score import brevity_penalty, closest_ref_length, modified_precision

from keras_caption.metrics.tokenizer import Tokens

ORDERS = (1, 2, 3, 4)


def bleu_counts(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> np.ndarray:
    """`[images, 9]`: matched n-grams and all n-grams by order, and the closest reference length."""
    return np.array(
        [
            [modified_precision(group, candidate, n).numerator for n in ORDERS]
            # nltk counts one n-gram in a caption too short to have any; coco-caption counts none.
            + [max(0, len(candidate) - n + 1) for n in ORDERS]
            + [closest_ref_length(group, len(candidate))]
            for candidate, group in zip(candidates, references, strict=True)
        ],
        dtype=np.float64,
    )


def bleu(totals: np.ndarray, *, penalty: bool = True) -> list[float]:
    """BLEU-1 to BLEU-4 from `bleu_counts` summed over images."""
    matched, written, reference_length = np.split(totals, [len(ORDERS), 2 * len(ORDERS)])
    # coco-caption's constants, which decide the score when a count is zero.
    precisions = (matched + 1e-15) / (written + 1e-9)
    scores = np.cumprod(precisions) ** (1 / np.array(ORDERS))
    if penalty or written[0] == 0:
        scores *= brevity_penalty(reference_length[0], written[0])
    return scores.tolist()
