"""What a run over a library is asked for, and what that does to the model's captions."""

from __future__ import annotations

from dataclasses import dataclass

from keras_caption.errors import CaptionError
from keras_caption.metadata.stamps import UNWRITABLE
from keras_caption.storage.files import PathLike
from keras_caption.text.caption import Caption


@dataclass(frozen=True)
class LibraryOptions:
    """What the user asked for, by the names of the options. `caption_library` describes them."""

    out: PathLike | None = None
    sidecar: str | None = None
    report: PathLike | None = None
    prefix: str = ""
    min_confidence: float | None = None
    keywords: bool = False
    alt_text: bool = False
    lightroom: bool = False
    overwrite: bool = False
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.sidecar not in (None, "txt", "xmp"):
            raise CaptionError(f"sidecar must be one of txt and xmp, but is {self.sidecar!r}.")
        if (self.alt_text or self.lightroom) and self.sidecar != "xmp":
            option = "--alt-text" if self.alt_text else "--lightroom"
            raise CaptionError(f"{option} is for XMP sidecars. Add --sidecar xmp.")
        if UNWRITABLE.search(self.prefix):
            raise CaptionError(f"--prefix must be one line of plain text, but is {self.prefix!r}.")
        if self.min_confidence is not None and not 0 <= self.min_confidence <= 1:
            raise CaptionError(
                f"--min-confidence must be from 0 to 1, but is {self.min_confidence}."
            )

    @property
    def writes_files(self) -> bool:
        return (self.out, self.sidecar, self.report) != (None, None, None)

    @property
    def sidecar_options(self) -> set[str]:
        flags = (name for name in ("alt_text", "lightroom") if getattr(self, name))
        return {self.sidecar, *flags} if self.sidecar else set()

    def is_unsure(self, confidence: float | None) -> bool:
        return confidence is not None and confidence < (self.min_confidence or 0)

    def worded(self, caption: Caption) -> Caption:
        """Empty if the model is unsure, and otherwise behind the prefix."""
        self._check_model(caption)
        text = ""
        if caption.text and not self.is_unsure(caption.confidence):
            space = " " if self.prefix and not self.prefix[-1].isspace() else ""
            text = f"{self.prefix}{space}{caption.text}".lstrip()
        return Caption(text, caption.score, caption.confidence, caption.keywords)

    def _check_model(self, caption: Caption) -> None:
        if self.min_confidence is not None and caption.confidence is None:
            raise CaptionError(
                "This model gives no confidence, so --min-confidence cannot judge its captions. "
                "Leave the option out, or use a model that has one."
            )
        if self.keywords and caption.keywords is None:
            raise CaptionError(
                "This model has no names for things, so it gives no keywords. Leave --keywords "
                "out, or use --model general."
            )
