"""What happens to a caption between the model and its destinations."""

from __future__ import annotations

import re
from dataclasses import dataclass

from keras_caption.captions import Caption
from keras_caption.errors import CaptionError

# Control characters, and the stand-ins for bytes that are not Unicode.
UNWRITABLE = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Wording:
    prefix: str = ""
    min_confidence: float | None = None

    def __post_init__(self) -> None:
        if UNWRITABLE.search(self.prefix):
            raise CaptionError(f"--prefix must be one line of plain text, but is {self.prefix!r}.")
        if self.min_confidence is not None and not 0 <= self.min_confidence <= 1:
            raise CaptionError(
                f"--min-confidence must be from 0 to 1, but is {self.min_confidence}."
            )

    def is_unsure(self, caption: Caption) -> bool:
        if self.min_confidence is None:
            return False
        if caption.confidence is None:
            raise CaptionError(
                "This model gives no confidence, so --min-confidence cannot judge its captions. "
                "Leave the option out, or use a model that has one."
            )
        return caption.confidence < self.min_confidence

    def worded(self, caption: Caption) -> Caption:
        """Empty if the model is unsure, and otherwise behind the prefix."""
        if self.is_unsure(caption) or not caption.text:
            return Caption("", caption.score, caption.confidence)
        space = " " if self.prefix and not self.prefix[-1].isspace() else ""
        text = f"{self.prefix}{space}{caption.text}".lstrip()
        return Caption(text, caption.score, caption.confidence)
