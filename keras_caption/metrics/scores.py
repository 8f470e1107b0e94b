"""The standard caption metrics, on coco-caption's scale (0.19, not 19)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from nltk.translate.bleu_score import brevity_penalty, closest_ref_length, modified_precision

from keras_caption.metrics.bootstrap import Tally, interval, ratio
from keras_caption.metrics.cider import cider_scores
from keras_caption.metrics.meteor import meteor_score
from keras_caption.metrics.tokenizer import Tokens, tokenize_aligned

ORDERS = (1, 2, 3, 4)

_RECALL_WEIGHT = 1.2**2


def score_captions(
    candidates: Sequence[str], references: Sequence[Sequence[str]], *, meteor: bool = True
) -> dict[str, float | None]:
    """Scores one raw caption per image against that image's raw references.

    The keys are `bleu_1`..`bleu_4`, the same with `_no_penalty` (no brevity penalty), `meteor`,
    `rouge_l` and `cider`. `meteor` is None unless asked for and Java and pycocoevalcap are present.
    """
    tokens, groups = tokenize_aligned(candidates, references)
    scores = {key: tally.value() for key, tally in standard_tallies(tokens, groups).items()}
    return {**scores, "meteor": meteor_score(tokens, groups) if meteor else None}


def image_scores(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    """Each image's CIDEr-D; their mean is `cider`."""
    return cider_scores(*tokenize_aligned(candidates, references))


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
    """BLEU-1 to BLEU-4 (Papineni et al. 2002) from `bleu_counts` summed over images."""
    matched, written, reference_length = np.split(totals, [len(ORDERS), 2 * len(ORDERS)])
    # coco-caption's constants, which decide the score when a count is zero.
    precisions = (matched + 1e-15) / (written + 1e-9)
    scores = np.cumprod(precisions) ** (1 / np.array(ORDERS))
    if penalty or written[0] == 0:
        scores *= brevity_penalty(reference_length[0], written[0])
    return scores.tolist()


def rouge_l(candidate: Tokens, references: Sequence[Tokens]) -> float:
    """ROUGE-L (Lin 2004): the F-measure of the best precision and recall over all references."""
    precision = recall = 0.0
    for reference in references:
        if common := common_subsequence_length(candidate, reference):
            precision = max(precision, common / len(candidate))
            recall = max(recall, common / len(reference))
    if precision == 0:
        return 0.0
    return (1 + _RECALL_WEIGHT) * precision * recall / (recall + _RECALL_WEIGHT * precision)


def common_subsequence_length(first: Tokens, second: Tokens) -> int:
    # Bit-parallel: one integer holds a row of the usual table, a zero bit where the row steps up.
    positions: dict[str, int] = {}
    for index, token in enumerate(first):
        positions[token] = positions.get(token, 0) | 1 << index
    row = all_ones = (1 << len(first)) - 1
    for token in second:
        matches = row & positions.get(token, 0)
        row = ((row + matches) | (row - matches)) & all_ones
    return len(first) - row.bit_count()
