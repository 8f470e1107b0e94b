"""What goes into the readers and what comes out."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from keras_caption.data.manifest import SPLITS
from keras_caption.errors import CaptionError


@dataclass(frozen=True)
class Options:
    """The user's answers to what the files leave open."""

    images: Path | None = None
    split: str | None = None
    encoding: str | None = None
    image_column: str | None = None
    caption_column: str | None = None

    def __post_init__(self) -> None:
        if self.split is not None and self.split not in SPLITS:
            raise CaptionError(f"--split must be train, val or test; got {self.split!r}.")
        if self.images is not None and not self.images.is_dir():
            raise CaptionError(f"--images must be a folder of photos; {self.images} is no folder.")


@dataclass(frozen=True, slots=True)
class Example:
    """An image file that exists, with all its captions. `changed` holds the file's timestamps."""

    name: str
    image_id: int | str
    captions: tuple[str, ...]
    split: str | None
    path: str
    size: int
    changed: tuple[int, int]
