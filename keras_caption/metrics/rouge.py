"""ROUGE-L (Lin 2004) as coco-caption defines it for several references."""

from __future__ import annotations

from collections.abc import Sequence

from keras_caption.metrics.tokenizer import Tokens

_RECALL_WEIGHT = 1.2**2


def rouge_l(candidate: Tokens, references: Sequence[Tokens]) -> float:
    """The F-measure of the best precision and the best recall, each over all references."""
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
