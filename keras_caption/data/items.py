"""From an iterable of (photo, captions) to examples. It is read once, one photo at a time."""

from __future__ import annotations

import hashlib
import io
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from keras_caption.data.arrays import plain_value
from keras_caption.data.images import PhotoError, open_photo, opened_file, plain_photo
from keras_caption.data.manifest import Skipped
from keras_caption.data.readers.annotations import MAX_CAPTION_CHARACTERS, clean_caption
from keras_caption.data.readers.example import Example, Options
from keras_caption.data.readers.names import split_named
from keras_caption.data.readers.photos import clean_name
from keras_caption.data.shards import MAX_PHOTO_BYTES
from keras_caption.errors import CaptionError

Items: TypeAlias = Iterable[Sequence[Any]] | Mapping[str, Iterable[Sequence[Any]]]

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Photo:
    """`place` and `position` are those of the first item that held the photo."""

    place: str
    position: int
    size: int
    captions: list[str] = field(default_factory=list)


class ItemReader:
    """Copies each photo into `folder` as it comes, for a generator may reuse its buffer or file.

    Items that hold the same photo are merged, so that its captions stay in one split.

    Attributes:
        files: The photos that were given as paths.
        places: For each example's name, how a message points at its item.
    """

    def __init__(self, folder: Path, options: Options):
        self.skipped: list[Skipped] = []
        self.files: list[Path] = []
        self.places: dict[str, str] = {}
        self._folder, self._options = folder, options
        self._photos: dict[tuple[str, str, str | None], _Photo] = {}

    def read(self, source: Items) -> list[Example]:
        for split, label, items in _parts(source):
            for position, item in enumerate(items):
                place = f"item {position}{label}"
                try:
                    self._add(place, position, *_fields(item, split))
                except CaptionError as error:
                    raise CaptionError(f"In {place}, counting from 0: {error}") from None
        photos = Counter((name, content) for name, content, _ in self._photos)
        if repeated := sum(count > 1 for count in photos.values()):
            logger.warning(
                "%d of the photos are in more than one split, so scores will be too high.", repeated
            )
        return list(self._examples(Counter(name for name, _ in photos)))

    def _add(self, place: str, position: int, photo: Any, texts: list[str], split: Any) -> None:
        split, name = self._options.split or _split(split), ""
        try:
            photo = plain_photo(photo)
            if isinstance(photo, str):
                photo = Path(self._options.images or "", Path(photo).expanduser())
                name, place = clean_name(photo.name), f"{place} ({photo.name})"
                self.files.append(photo)
            if not (captions := self._usable(place, texts)):
                return
            encoded = _encoded(photo)
        except PhotoError as error:
            self.skipped.append(Skipped(place, f"The photo {error.problem}"))
            return
        content = hashlib.sha256(encoded).hexdigest()
        if not (self._folder / content).exists():
            (self._folder / content).write_bytes(encoded)
        first = _Photo(place, position, len(encoded))
        self._photos.setdefault((name, content, split), first).captions += captions

    def _usable(self, place: str, texts: list[str]) -> list[str]:
        captions = list(filter(None, map(clean_caption, texts)))
        if not captions:
            self.skipped.append(Skipped(place, "The photo has no caption."))
        usable = [caption for caption in captions if len(caption) <= MAX_CAPTION_CHARACTERS]
        if len(usable) < len(captions):
            reason = f"A caption has more than {MAX_CAPTION_CHARACTERS} characters. Shorten it."
            self.skipped.append(Skipped(place, reason))
        return usable

    def _examples(self, photos_named: Counter[str]) -> Iterator[Example]:
        """A name decides the split, so it comes from the photo and not from the items' order."""
        for (file_name, content, split), photo in self._photos.items():
            if not file_name:
                name = f"photo-{content[:16]}"
            else:
                name = file_name if photos_named[file_name] == 1 else f"{content[:16]}/{file_name}"
            self.places.setdefault(name, photo.place)
            image_id = name if file_name else photo.position
            path, version = str(self._folder / content), (int(content[:32], 16), 0)
            yield Example(name, image_id, tuple(photo.captions), split, path, photo.size, version)


def _parts(source: Any) -> list[tuple[str | None, str, Iterable[Any]]]:
    """Each iterable of items, with its split and what a message adds to a position in it."""
    if isinstance(source, Mapping):
        for key in source:
            if not isinstance(key, str) or not split_named(key):
                raise CaptionError(
                    f"A mapping's keys must be train, val or test; got {key!r:.60}. For a mapping "
                    "from photos to captions, pass its .items()."
                )
        return [(key, f" of {key!r}", _iterator(items)) for key, items in source.items()]
    return [(None, "", _iterator(source))]


def _iterator(items: Any) -> Iterator[Any]:
    can_be_iterated = isinstance(items, Iterable) or hasattr(items, "__getitem__")
    if isinstance(items, str | bytes | io.IOBase) or not can_be_iterated:
        raise CaptionError(
            f"Expected an iterable of (photo, captions); got {type(items).__name__}. A folder or "
            "a caption file is given by its path, as the whole source."
        )
    return iter(items)


def _fields(item: Any, split: str | None) -> tuple[Any, list[str], Any]:
    if isinstance(item, np.ndarray) and item.ndim == 1:  # A row of a table's values.
        item = item.tolist()
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        got = f"{len(item)} values" if isinstance(item, tuple | list) else type(item).__name__
        raise CaptionError(f"Expected (photo, captions) or (photo, captions, split); got {got}.")
    photo, captions, own_split = (*item, None)[:3]
    if split and _split(own_split) not in (None, _split(split)):
        raise CaptionError(f"It names the split {own_split!r}. Name its split in one place only.")
    captions = plain_value(captions)
    is_one = isinstance(captions, str | bytes | Mapping) or not isinstance(captions, Iterable)
    if isinstance(captions, set | frozenset):  # Its order would differ from run to run.
        captions = sorted(captions, key=str)
    texts = [_text(caption, "A caption") for caption in ([captions] if is_one else captions)]
    return photo, texts, split or own_split


def _text(value: Any, what: str) -> str:
    value = plain_value(value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise CaptionError(f"{what} is bytes that are not UTF-8. Decode it first.") from None
    if not isinstance(value, str):
        raise CaptionError(f"{what} must be text; got {type(value).__name__}.")
    return value


def _split(value: Any) -> str | None:
    word = "" if value is None else _text(value, "A split")
    if word and not split_named(word):
        raise CaptionError(
            f"The split {word!r:.60} is not train, val or test. Several captions go in one list."
        )
    return split_named(word) if word else None


def _encoded(photo: Path | bytes | Image.Image) -> bytes:
    """A file's own bytes, or a lossless copy of pixels."""
    if isinstance(photo, Path):
        with opened_file(str(photo)) as file:
            return file.read(MAX_PHOTO_BYTES + 1)  # Enough to be skipped as too large.
    if isinstance(photo, bytes):
        return photo
    png = io.BytesIO()
    open_photo(photo).save(png, "PNG", compress_level=1, icc_profile=None)
    return png.getvalue()
