"""From captions to their vocabulary."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import regex

from keras_caption.errors import CaptionError
from keras_caption.text.splitting import (
    CONTINUATION,
    NO_SPACES,
    SPLITTING,
    UNSPACED,
    count_words,
    cut_as_written,
    in_chunks,
    words_between_cuts,
)
from keras_caption.text.style import Style
from keras_caption.text.tokens import MAX_CAPTION_TOKENS
from keras_caption.text.vocabulary import DEFAULT_MAX_WORDS, Vocabulary
from keras_caption.text.written import WrittenVocabulary, token_of

Counts = collections.Counter[str]

_MANY_CAPTIONS = 20_000
_USUAL_LENGTH = 99.5  # a percentile
_ROOM_TO_SPELL = 1.25  # New pictures bring more rare words than the training captions had.

_MERGES = 4  # rounds, in each of which a piece may double its length
_LONGEST_PIECE = 10
_FEWEST_USES = 3
_RARE_WORDS_PER_USE = 300  # With more rare words a piece must be commoner, so pieces stay few.

_LETTERS = regex.compile(r" ?[\p{L}\p{M}]+")
_ALWAYS_SPELLED = regex.compile(rf"\p{{N}}|(?![{UNSPACED}])[{NO_SPACES}]")
_TAKES_NO_SPACE = regex.compile(f"[{UNSPACED}]")


def counted(captions: Sequence[str], lowercase: bool = False, **options: Any) -> Vocabulary:
    return (_lower_case if lowercase else _as_written)(captions, **options)


def _as_written(
    captions: Sequence[str],
    min_count: int | None = None,
    max_words: int = DEFAULT_MAX_WORDS,
    tokenizer: str = "word",
) -> WrittenVocabulary:
    """Every character, the words of at least `min_count` captions, and pieces of the others.

    A number is written digit by digit, so that a model can write one that it never saw.
    """
    if min_count is None:
        min_count = 2 if len(captions) < _MANY_CAPTIONS else 5
    _check_limits(min_count, max_words)
    counts, first_counts = _count_as_written(captions)
    by_count = sorted(counts, key=lambda word: (-counts[word], word))
    frequent = (w for w in by_count if counts[w] >= min_count and not _ALWAYS_SPELLED.search(w))
    words = list(itertools.islice(frequent, max_words))
    known = dict.fromkeys([*words, *_characters(by_count)])
    rare = {word: counts[word] for word in by_count if word not in known}
    pieces = _common_pieces(rare, list(known), min_count)[: max_words - len(words)]
    tokens = map(token_of, [*known, *pieces])
    vocabulary = WrittenVocabulary(tokens, tokenizer, style=Style.of(captions))
    vocabulary.counts, vocabulary.first_counts = counts, first_counts
    lengths, _ = vocabulary.measure(captions)
    longest = min(lengths.max() + 2, _ROOM_TO_SPELL * np.percentile(lengths, _USUAL_LENGTH))
    vocabulary.max_length = _as_max_length(longest)
    return vocabulary


def _lower_case(
    captions: Sequence[str],
    min_count: int | None = None,
    max_words: int = DEFAULT_MAX_WORDS,
    tokenizer: str = "word",
    splitting: int = SPLITTING,
) -> Vocabulary:
    """The most frequent words, or word pieces, as the papers count them.

    Checkpoints before version 4 hold only a digest of these tokens and their `splitting`, so for
    the same arguments the tokens must never change.
    """
    if min_count is None:
        min_count = 1 if len(captions) < 2_000 else 2 if len(captions) < _MANY_CAPTIONS else 5
    _check_limits(min_count, max_words)
    counts = count_words(captions, marked=tokenizer == "word", splitting=splitting)
    if tokenizer == "wordpiece":
        words = _word_pieces(counts, min_count, max_words)
    else:
        frequent = (word for word, count in counts.items() if count >= min_count)
        words = sorted(frequent, key=lambda word: (-counts[word], word))[:max_words]
    vocabulary = Vocabulary(words, tokenizer, splitting=splitting)
    lengths, _ = vocabulary.measure(captions)
    vocabulary.max_length = _as_max_length(np.percentile(lengths, _USUAL_LENGTH))
    vocabulary.learn_spelling(captions)
    return vocabulary


def _check_limits(min_count: int, max_words: int) -> None:
    if min_count < 1 or max_words < 1:
        raise CaptionError(
            f"min_count and max_words must be at least 1, but are {min_count} and {max_words}."
        )


def _as_max_length(tokens: float) -> int:
    return int(np.clip(np.ceil(tokens), 10, MAX_CAPTION_TOKENS))


def _count_as_written(captions: Sequence[str]) -> tuple[Counts, Counts]:
    """How many captions have each word or sign, with the space before it, and begin with it."""
    counts, first_counts = Counts(), Counts()
    for chunk in in_chunks(captions):
        for words in words_between_cuts(cut_as_written(chunk)).to_list():
            counts.update(map(bytes.decode, set(words)))
            first_counts.update(map(bytes.decode, words[:1]))
    return counts, first_counts


def _characters(words: Sequence[str]) -> list[str]:
    """Each with and without a space before it. A Chinese one has the space only if it was seen."""
    alone = sorted(set("".join(words)) - {" "})
    seen = {word[:2] for word in words}
    spaced = [f" {c}" for c in alone if f" {c}" in seen or not _TAKES_NO_SPACE.match(c)]
    return alone + spaced


def _common_pieces(rare: Mapping[str, int], known: list[str], min_count: int) -> list[str]:
    """The runs of letters that shorten the rare words most, found by merging neighbours."""
    fewest = max(min_count, _FEWEST_USES, sum(rare.values()) // _RARE_WORDS_PER_USE)
    pieces: list[str] = []
    for _ in range(_MERGES):
        pairs = _uses(rare, {*known, *pieces}, together=2)
        pieces += [
            piece
            for piece, count in pairs.items()
            if count >= fewest and len(piece) <= _LONGEST_PIECE and _LETTERS.fullmatch(piece)
        ]
    uses = _uses(rare, {*known, *pieces}, together=1)
    return sorted({p for p in pieces if uses[p] >= fewest}, key=lambda p: (-uses[p], p))


def _uses(words: Mapping[str, int], pieces: set[str], together: int) -> Counts:
    """How often each piece, or each pair, occurs when the longest piece is always taken."""
    uses = Counts()
    for word, count in words.items():
        cuts = [0]
        while (begin := cuts[-1]) < len(word):
            ends = range(min(len(word), begin + 2 * _LONGEST_PIECE), begin, -1)
            cuts.append(next(end for end in ends if word[begin:end] in pieces))
        for run in {word[a:b] for a, b in zip(cuts, cuts[together:], strict=False)}:
            uses[run] += count
    return uses


def _word_pieces(counts: Mapping[str, int], min_count: int, max_words: int) -> list[str]:
    from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

    pieces = learner.learn(
        sorted(counts.items()),
        vocab_size=max_words,
        reserved_tokens=[],
        lower_thresh=max(min_count, 2),
        upper_thresh=max([min_count + 2, *counts.values()]),
        max_token_length=200,
        max_unique_chars=max_words // 2,
        joiner=CONTINUATION,
    )
    return pieces[:max_words]
