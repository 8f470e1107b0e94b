"""What a search returns, in Python and from a server. Loads no TensorFlow."""

from __future__ import annotations

from typing import NamedTuple


class _Scored(NamedTuple):
    text: str
    score: float  # the length-normalised log-probability, end token included


class Caption(_Scored):
    """Unpacks as `(text, score)`.

    Attributes:
        confidence: From 0 to 1, or None if the model has none.
        keywords: The photo's, best first, or None if the model has no names.
    """

    confidence: float | None = None
    keywords: tuple[str, ...] | None = None

    def __new__(
        cls,
        text: str,
        score: float,
        confidence: float | None = None,
        keywords: tuple[str, ...] | None = None,
    ) -> Caption:
        caption = super().__new__(cls, text, score)
        caption.confidence, caption.keywords = confidence, keywords
        return caption
