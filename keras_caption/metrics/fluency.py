"""Faults that readers notice and n-gram scores do not: repeats, broken endings, sameness."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

from keras_caption.metrics.bootstrap import Tally, ratio
from keras_caption.metrics.tokenizer import Tokens, tokenize_aligned
from keras_caption.text.english import FUNCTION_WORDS, NEVER_LAST, content_of

# Scripts without spaces are scored by character, and a word of theirs may well double one.
_ONE_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}]\p{M}*")
_COMMON_USES = 200
_RARELY_LAST = 0.005
_OFTEN_TWICE = 0.02  # of the references, as another language's function words are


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
    `restated_share`: a content word comes twice, however far apart. `distinct_share`: different
    captions per caption.
    """
    sentences = [each for group in references for each in group]
    dangling = NEVER_LAST | _rarely_last(sentences)
    restated = Counter(word for sentence in sentences for word in _restated(sentence))
    usual = {word for word, count in restated.items() if count >= _OFTEN_TWICE * len(sentences)}
    uses = Counter(map(tuple, captions))
    return {
        "repeated_share": ratio(list(map(_repeats, captions))),
        "doubled_share": ratio(list(map(_doubles, captions))),
        "restated_share": ratio([bool(_restated(words) - usual) for words in captions]),
        "unfinished_share": ratio([not words or words[-1] in dangling for words in captions]),
        "distinct_share": ratio([1 / uses[tuple(words)] for words in captions]),
    }


def _doubles(caption: Tokens) -> bool:
    return any(a == b and not _ONE_CHARACTER.fullmatch(a) for a, b in pairwise(caption))


def _restated(caption: Tokens) -> set[str]:
    words = Counter(content_of(word) for word in caption if not _ONE_CHARACTER.fullmatch(word))
    return {word for word, count in words.items() if word and count > 1}


def _repeats(caption: Tokens) -> bool:
    pairs = [pair for pair in pairwise(caption) if not FUNCTION_WORDS.issuperset(pair)]
    return len(set(pairs)) < len(pairs)


def _rarely_last(sentences: Sequence[Tokens]) -> set[str]:
    uses = Counter(word for sentence in sentences for word in sentence)
    endings = Counter(sentence[-1] for sentence in sentences if sentence)
    return {
        word
        for word, count in uses.items()
        if count >= _COMMON_USES and endings[word] < _RARELY_LAST * count
    }
