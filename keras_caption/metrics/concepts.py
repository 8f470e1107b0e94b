"""Whether captions name a concept on the right images (Mao et al. 2015)."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from keras_caption.errors import CaptionError
from keras_caption.metrics.bootstrap import Tally, ratio
from keras_caption.metrics.tokenizer import check_aligned, tokenize


def mentions(text: str, words: Iterable[str]) -> bool:
    """Whether `text` has one of `words` (or phrases) as a whole word, in any case."""
    return _has_any(text, _phrases(words))


def word_scores(
    candidates: Sequence[str], references: Sequence[Sequence[str]], words: Iterable[str]
) -> dict[str, float]:
    """`precision`, `recall` and `f_score` of the one concept that `words` name; 0 if undefined.

    They come from three counts of images: `predicted` (the caption has one of the words),
    `actual` (a reference has) and `correct` (both).
    """
    tallies = word_tallies(candidates, references, words)
    correct, predicted = tallies["precision"].counts.sum(axis=0)
    actual = tallies["recall"].counts[:, 1].sum()
    counts = {"predicted": int(predicted), "actual": int(actual), "correct": int(correct)}
    return {**{key: tally.value() for key, tally in tallies.items()}, **counts}


def word_tallies(
    candidates: Sequence[str], references: Sequence[Sequence[str]], words: Iterable[str]
) -> dict[str, Tally]:
    check_aligned(candidates, references)
    phrases = _phrases(words)
    said = np.array([_has_any(candidate, phrases) for candidate in candidates], int)
    shown = np.array([any(_has_any(text, phrases) for text in group) for group in references], int)
    return {
        "precision": ratio(said * shown, said),
        "recall": ratio(said * shown, shown),
        "f_score": ratio(2 * said * shown, said + shown),
    }


def plain_words(text: str) -> list[str]:
    """The words with compounds split: "motorcycle-riding" names a motorcycle."""
    return re.sub(r"[-/._]", " ", " ".join(tokenize(text))).split()


def _phrases(words: Iterable[str]) -> list[str]:
    listed = [words] if isinstance(words, str) else list(words)
    phrases = [_spaced(word) for word in listed]
    if not phrases or any(phrase.isspace() for phrase in phrases):
        raise CaptionError(
            f"Cannot look for {listed!r} in captions. Give one or more words, none of them "
            "empty or only punctuation."
        )
    return phrases


def _has_any(text: str, phrases: Sequence[str]) -> bool:
    spaced = _spaced(text)
    return any(phrase in spaced for phrase in phrases)


def _spaced(text: str) -> str:
    return f" {' '.join(plain_words(text))} "
