"""What a source gives, whether it is files on disk or Python values."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TypeAlias

from keras_caption.data.items import ItemReader, Items
from keras_caption.data.manifest import Skipped
from keras_caption.data.readers.example import Example, Options
from keras_caption.data.readers.source import read_source
from keras_caption.data.shards import digest
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike, cache_folder

Source: TypeAlias = PathLike | Items

_SKIPPED_SHOWN = 10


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


def path_of(source: Source) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


@contextmanager
def opened_source(source: Source, options: Options) -> Iterator[Contents]:
    """The examples' files last as long as the context does."""
    if isinstance(source, str | os.PathLike):
        yield _read_files(Path(source).expanduser(), options)
        return
    for option in fields(options):
        if option.name not in ("images", "split") and getattr(options, option.name):
            raise CaptionError(f"{option.name} is for caption files. Leave it out for an iterable.")
    # Not the system's temporary folder, which may be held in memory.
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="incoming-", dir=cache_folder()) as folder:
        reader = ItemReader(Path(folder), options)
        examples = reader.read(source)
        yield Contents(None, "", examples, reader.skipped, reader.files, reader.places)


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
    return Contents(path, key, examples, skipped, [*files, *(e.path for e in examples)])
