"""Faults that readers notice and n-gram scores do not: repeats, broken endings, sameness."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

from keras_caption.metrics.tallies import Tally, ratio
from keras_caption.metrics.tokenizer import Tokens, tokenize_aligned

_NEVER_LAST = frozenset(
    "a an the and or but of with at to from into onto for as while its their is are".split()  # noqa: SIM905
)
_FUNCTION_WORDS = _NEVER_LAST | frozenset(
    "in on by up down out off over under near next behind through his her it that has 's".split()  # noqa: SIM905
)
# Scripts without spaces are scored by character, and a word of theirs may well double one.
_ONE_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}]\p{M}*")
_COMMON_USES = 200
_RARELY_LAST = 0.005


def fluency_shares(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> dict[str, float]:
    """The figures of `fluency_tallies`, for raw captions."""
    tallies = fluency_tallies(*tokenize_aligned(candidates, references))
    return {key: tally.value() for key, tally in tallies.items()}


def fluency_tallies(
    captions: Sequence[Tokens], references: Sequence[Sequence[Tokens]]
) -> dict[str, Tally]:
    """Shares of the captions, from 0 to 1.

    `repeated_share`: a pair of neighbouring words comes twice, unless both are English function
    words. `doubled_share`: a word follows itself. `unfinished_share`: empty, or ending on a word
    such as "a" or "with", or on one that the references often use but hardly ever end on.
    `distinct_share`: different captions per caption.
    """
    dangling = _NEVER_LAST | _rarely_last([each for group in references for each in group])
    uses = Counter(map(tuple, captions))
    return {
        "repeated_share": ratio(list(map(_repeats, captions))),
        "doubled_share": ratio(list(map(_doubles, captions))),
        "unfinished_share": ratio([not words or words[-1] in dangling for words in captions]),
        "distinct_share": ratio([1 / uses[tuple(words)] for words in captions]),
    }


def _doubles(caption: Tokens) -> bool:
    return any(a == b and not _ONE_CHARACTER.fullmatch(a) for a, b in pairwise(caption))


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
