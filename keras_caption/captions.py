"""What a search returns, in Python and from a server. Loads no TensorFlow."""

from __future__ import annotations

from typing import NamedTuple, Self


class _Scored(NamedTuple):
    text: str
    score: float  # the length-normalised log-probability, end token included


class Caption(_Scored):
    """Unpacks as `(text, score)`. `confidence` is from 0 to 1, or None if the model has none."""

    confidence: float | None = None

    def __new__(cls, text: str, score: float, confidence: float | None = None) -> Self:
        caption = super().__new__(cls, text, score)
        caption.confidence = confidence
        return caption
