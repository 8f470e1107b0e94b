"""Whether captions name a concept on the right images (Mao et al. 2015)."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from keras_caption.errors import CaptionError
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
    check_aligned(candidates, references)
    phrases = _phrases(words)
    said = [_has_any(candidate, phrases) for candidate in candidates]
    shown = [any(_has_any(reference, phrases) for reference in group) for group in references]
    predicted, actual = sum(said), sum(shown)
    correct = sum(map(all, zip(said, shown, strict=True)))
    return {
        "precision": correct / max(predicted, 1),
        "recall": correct / max(actual, 1),
        "f_score": 2 * correct / max(predicted + actual, 1),
        "predicted": predicted,
        "actual": actual,
        "correct": correct,
    }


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
    """The words between spaces, compounds split: "motorcycle-riding" names a motorcycle."""
    return f" {re.sub(r'[-/.]', ' ', ' '.join(tokenize(text))).strip()} "
