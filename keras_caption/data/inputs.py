"""Which files a job reads through a prepared folder, so that no output replaces one of them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from keras_caption.data.manifest import MANIFEST_FILE, shard_files
from keras_caption.files import PathLike, write_text

_SOURCES_FILE = ".sources.json"
_VERSION = 1


def input_files(folder: PathLike) -> Iterator[Path]:
    """A prepared folder's files. For a copy in the cache, also the source's photos and captions."""
    yield Path(folder, MANIFEST_FILE)
    yield from shard_files(folder)
    with suppress(OSError, ValueError):
        yield from map(Path, json.loads(Path(folder, _SOURCES_FILE).read_bytes())["files"])


def record_sources(folder: Path, files: Iterable[PathLike]) -> None:
    """Only for the cache, as a folder that may be shared should not carry its owner's paths."""
    paths = [str(Path(file).absolute()) for file in files]
    write_text(folder / _SOURCES_FILE, json.dumps({"version": _VERSION, "files": paths}))
