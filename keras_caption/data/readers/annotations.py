"""The captions of one annotation file, whatever its form."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from keras_caption.data.manifest import Skipped
from keras_caption.errors import CaptionError

MAX_CAPTION_CHARACTERS = 2000

_SPLIT_ALIASES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_FILLER = r"(?:captions?|annotations?|metadata|labels|images|data|set|split|[\W\d_])*"
_SPLIT_NAME = re.compile(f"{_FILLER}({'|'.join(_SPLIT_ALIASES)}){_FILLER}")
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\ufeff\ud800-\udfff]")


@dataclass(slots=True)
class Item:
    """An image as the annotations name it, which may or may not exist."""

    name: str
    split: str | None
    image_id: int | str | None
    captions: list[str] = field(default_factory=list)


class Annotations:
    """Collects rows, merging those of one image and listing those that cannot be used."""

    def __init__(self, path: Path, forced_split: str | None = None) -> None:
        self.path = path
        self.skipped: list[Skipped] = []
        self._forced_split = forced_split
        self._items: dict[tuple[str, str | None], Item] = {}

    @property
    def items(self) -> list[Item]:
        return list(self._items.values())

    def add(
        self,
        place: str,
        name: str,
        captions: list[str],
        split: str = "",
        image_id: int | str | None = None,
    ) -> None:
        """Adds one row. `place` says where it is in the file, as in "line 7"."""
        name = clean_name(name)
        if not name:
            return self.skip(place, "The row names no image.")
        captions = [clean for caption in captions if (clean := clean_caption(caption))]
        if not captions:
            return self.skip(place, "The image has no caption here.", name)
        for caption in captions:
            if len(caption) > MAX_CAPTION_CHARACTERS:
                limit = f"the limit is {MAX_CAPTION_CHARACTERS}. Shorten it."
                self.skip(place, f"A caption has {len(caption)} characters; {limit}", name)
            else:
                key = (name, self._split(place, split))
                self._items.setdefault(key, Item(*key, image_id)).captions.append(caption)

    def skip(self, place: str, reason: str, name: str = "") -> None:
        where = f"{self.path.name}, {place}"
        self.skipped.append(Skipped(f"{name} ({where})" if name else where, reason))

    def _split(self, place: str, word: str) -> str | None:
        if self._forced_split or not word.strip():
            return self._forced_split
        if split := split_named(word):
            return split
        raise CaptionError(
            f"{self.path}, {place}: the split {word!r} is not train, val or test. Correct it, or "
            "put every image in one split with --split."
        )


def split_named(name: str) -> str | None:
    """The split that a name such as `dev`, `val2017` or `captions_train` stands for."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return _SPLIT_ALIASES[match[1]] if match else None


def clean_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip().lstrip("\ufeff").replace("\\", "/"))
    return posixpath.normpath(name) if name and "\0" not in name else ""


def clean_caption(caption: str) -> str:
    """A caption on one line, with single spaces and no control characters."""
    return " ".join(_UNPRINTABLE.sub("", caption).split())
