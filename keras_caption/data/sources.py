"""What a source gives, whether it is files on disk or an iterable of (photo, captions)."""

from __future__ import annotations

import io
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from keras_caption.data.shards import digest
from keras_caption.errors import CaptionError
from keras_caption.images.photos import (
    PhotoError,
    open_photo,
    opened_file,
    plain_photo,
    plain_value,
)
from keras_caption.readers.conventions import split_named
from keras_caption.readers.examples import read_source, with_checked_captions
from keras_caption.readers.lookup import clean_name
from keras_caption.readers.packed import Spool
from keras_caption.readers.schema import MAX_PHOTO_BYTES, Example, Options, Packed
from keras_caption.storage.files import PathLike
from keras_caption.storage.manifest import Skipped

Items: TypeAlias = Iterable[Sequence[Any]] | Mapping[str, Iterable[Sequence[Any]]]
CaptionSource: TypeAlias = PathLike | Items

_SKIPPED_SHOWN = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Contents:
    """A source that has been read.

    Attributes:
        path: None for an iterable.
        key: Hashes where the source lies. Empty for an iterable.
        files: The user's photos and caption files that were read.
        places: For a photo's name, what a message calls it instead.
    """

    path: Path | None
    key: str
    examples: list[Example]
    skipped: list[Skipped]
    files: Sequence[PathLike]
    places: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.resolve().name if self.path else "the iterable"

    def nothing_usable(self, skipped: Sequence[Skipped]) -> CaptionError:
        remedy = (
            "If the photos are in another folder, name it with --images."
            if self.path
            else "Each item is (photo, captions), and a generator can be read only once."
        )
        return CaptionError(
            f"{self.path or 'The iterable'} gives no usable image with a caption. "
            f"{remedy}{first_few(skipped)}"
        )


def path_of(source: CaptionSource) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


def read_contents(source: CaptionSource, options: Options) -> Contents:
    if isinstance(source, str | os.PathLike):
        return _read_files(Path(source).expanduser(), options)
    return _read_items(source, options)


def _read_items(items: Items, options: Options) -> Contents:
    for option in fields(options):
        if option.name not in ("images", "split", "wrappers") and getattr(options, option.name):
            raise CaptionError(f"{option.name} is for caption files. Leave it out for an iterable.")
    reader = ItemReader(options)
    unusable: list[Skipped] = []
    examples = with_checked_captions(reader.read(items), unusable, options)
    skipped = reader.skipped + [Skipped(reader.places[s.source], s.reason) for s in unusable]
    return Contents(None, "", examples, skipped, reader.files, reader.places)


def first_few(skipped: Sequence[Skipped]) -> str:
    return "".join(f"\n  {item.source}: {item.reason}" for item in skipped[:_SKIPPED_SHOWN])


def _read_files(path: Path, options: Options) -> Contents:
    files = [path]
    try:
        examples, skipped = read_source(path, options, files)
    except OSError as error:
        raise CaptionError(
            f"Cannot read {error.filename or path}: {error.strerror}. Check the path."
        ) from None
    key = digest([str(place.resolve()) for place in (path, options.images) if place])
    return Contents(
        path, key, examples, skipped, [*files, *(e.path for e in examples if not e.packed)]
    )


@dataclass(slots=True)
class _Photo:
    """`place` and `position` are those of the first item that held the photo."""

    place: str
    position: int
    packed: Packed
    captions: list[str] = field(default_factory=list)


class ItemReader:
    """Copies each photo to a spool as it comes, for a generator may reuse its buffer or file.

    Items that hold the same photo are merged, so that its captions stay in one split.

    Attributes:
        files: The photos that were given as paths.
        places: For each example's name, how a message points at its item.
    """

    def __init__(self, options: Options):
        self.skipped: list[Skipped] = []
        self.files: list[Path] = []
        self.places: dict[str, str] = {}
        self._spool, self._options = Spool(), options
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
            if not (captions := list(filter(None, map(str.strip, texts)))):
                self.skipped.append(Skipped(place, "The photo has no caption."))
                return
            encoded = _encoded(photo)
        except PhotoError as error:
            self.skipped.append(Skipped(place, f"The photo {error.problem}"))
            return
        packed = self._spool.add(encoded)
        first = _Photo(place, position, packed)
        self._photos.setdefault((name, packed.digest, split), first).captions += captions

    def _examples(self, photos_named: Counter[str]) -> Iterator[Example]:
        """A name decides the split, so it comes from the photo and not from the items' order."""
        for (file_name, content, split), photo in self._photos.items():
            if not file_name:
                name = f"photo-{content[:16]}"
            else:
                name = file_name if photos_named[file_name] == 1 else f"{content[:16]}/{file_name}"
            self.places.setdefault(name, photo.place)
            image_id = name if file_name else photo.position
            captions, packed = tuple(photo.captions), photo.packed
            yield Example(name, image_id, captions, split, "", packed.size, packed.version, packed)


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
