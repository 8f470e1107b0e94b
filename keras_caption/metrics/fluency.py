"""Faults that readers notice and n-gram scores do not: repeats, broken endings, sameness."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from keras_caption.metrics.tokenizer import Tokens, tokenize_aligned

_NEVER_LAST = frozenset(
    "a an the and or but of with at to from into onto for as while its their is are".split()  # noqa: SIM905
)
_FUNCTION_WORDS = _NEVER_LAST | frozenset(
    "in on by up down out off over under near next behind through his her it that has 's".split()  # noqa: SIM905
)
_COMMON_USES = 200
_RARELY_LAST = 0.005


def fluency_shares(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> dict[str, float]:
    """Shares of the captions, from 0 to 1.

    `repeated_share`: a pair of neighbouring words comes twice, unless both are English function
    words. `unfinished_share`: empty, or ending on a word such as "a" or "with", or on one that the
    references often use but hardly ever end on. `distinct_share`: different captions per caption.
    """
    captions, groups = tokenize_aligned(candidates, references)
    dangling = _NEVER_LAST | _rarely_last([reference for group in groups for reference in group])
    return {
        "repeated_share": fmean(map(_repeats, captions)),
        "unfinished_share": fmean(not caption or caption[-1] in dangling for caption in captions),
        "distinct_share": len(set(map(tuple, captions))) / len(captions),
    }


def _repeats(caption: Tokens) -> bool:
    pairs = [pair for pair in pairwise(caption) if not _FUNCTION_WORDS.issuperset(pair)]
    return len(set(pairs)) < len(pairs)


def _rarely_last(sentences: Sequence[Tokens]) -> set[str]:
    uses = Counter(word for sentence in sentences for word in sentence)
    endings = Counter(sentence[-1] for sentence in sentences if sentence)
    return {
        word
        for word, count in uses.items()
        if count >= _COMMON_USES and endings[word] < _RARELY_LAST * count
    }
