"""The folder that `prepare` writes: what in it is ours, what it came from, what may be replaced."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from keras_caption.data.shards import read_checked, stored_entries
from keras_caption.data.sources import Contents
from keras_caption.errors import CaptionError
from keras_caption.storage.files import LOCK_FILE, PathLike, write_text
from keras_caption.storage.manifest import (
    FORMAT,
    MANIFEST_FILE,
    Entry,
    Manifest,
    parse_manifest,
    shard_files,
)
from keras_caption.storage.outputs import Output, check_outputs, mentions

_PHOTOS_COMPARED = 5
_SOURCES_FILE = ".sources.json"
_SOURCES_VERSION = 1


def check_folder(folder: Path, overwrite: bool, inputs: Iterable[PathLike] = ()) -> None:
    outputs = [
        Output(folder, "--out", folder=True),
        Output(folder / MANIFEST_FILE, "--out", _is_our_manifest),
        Output(folder / LOCK_FILE, "--out"),
    ]
    check_outputs(outputs, inputs=inputs, overwrite=overwrite)


def input_files(folder: PathLike) -> Iterator[Path]:
    """A prepared folder's files. For a copy in the cache, also the source's photos and captions."""
    yield Path(folder, MANIFEST_FILE)
    yield from shard_files(folder)
    with suppress(OSError, ValueError):
        yield from map(Path, json.loads(Path(folder, _SOURCES_FILE).read_bytes())["files"])


def record_sources(folder: Path, files: Iterable[PathLike]) -> None:
    """Only for the cache, as a folder that may be shared should not carry its owner's paths."""
    paths = [str(Path(file).absolute()) for file in files]
    write_text(folder / _SOURCES_FILE, json.dumps({"version": _SOURCES_VERSION, "files": paths}))


class EarlierData:
    """What an earlier `prepare` left in a folder, finished or not. A name alone proves nothing."""

    def __init__(self, folder: Path):
        self._folder = folder
        self._shards = _proven_shards(folder)
        try:
            self._manifest: Manifest | None = parse_manifest(folder / MANIFEST_FILE)
        except (OSError, CaptionError):
            self._manifest = None

    def require_same_source(self, contents: Contents) -> None:
        if not self._is_from(contents):
            name = f" ({self._manifest.source_name})" if self._manifest else ""
            raise CaptionError(
                f"{self._folder} holds data that was prepared from another source{name}, which "
                "would be deleted. Choose another --out, or add --overwrite (in Python, "
                "overwrite=True)."
            )

    def remove(self, keep: Collection[str]) -> None:
        """Deletes the earlier shards, but for those whose file names are in `keep`."""
        splits = self._manifest.splits.values() if self._manifest else ()
        listed = {shard.file for split in splits for shard in split.shards}
        for name in (listed | self._shards.keys()).difference(keep):
            (self._folder / name).unlink(missing_ok=True)
            (self._folder / name).with_suffix(".entries.json").unlink(missing_ok=True)

    def _is_from(self, contents: Contents) -> bool:
        """A source is known by its path, or once it has moved, by its captions."""
        key = self._manifest.source_key if self._manifest else ""
        entries = [entry for shard in self._shards.values() for entry in shard]
        if not entries or (key and key == contents.key):
            return True
        now = {(example.name, example.captions) for example in contents.examples}
        if 2 * sum((entry.name, entry.captions) in now for entry in entries) > len(entries):
            return True
        same_name = self._manifest is None or self._manifest.source_name == contents.name
        return not key and same_name and self._shares_a_photo(contents)

    def _shares_a_photo(self, contents: Contents) -> bool:
        """Compares bytes, as every camera has an IMG_0001.jpg."""
        shard_of = {entry.name: file for file, shard in self._shards.items() for entry in shard}
        namesakes = [example for example in contents.examples if example.name in shard_of]
        for example in namesakes[:_PHOTOS_COMPARED]:
            photo, shard = read_checked(example), self._folder / shard_of[example.name]
            if isinstance(photo, bytes) and shard.is_file() and photo in shard.read_bytes():
                return True
        return False


def _proven_shards(folder: Path) -> dict[str, list[Entry]]:
    """Each shard's file name and entries, if an intact entries file vouches for it."""
    lists = {path: stored_entries(path) for path in shard_files(folder) if path.suffix == ".json"}
    return {
        path.name.replace(".entries.json", ".tfrecord"): entries
        for path, entries in lists.items()
        if entries is not None
    }


def _is_our_manifest(path: Path) -> bool:
    """One that is damaged past recognition is ours if our shards lie beside it."""
    if mentions(f'"format": "{FORMAT}"'.encode())(path):
        return True
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return bool(_proven_shards(path.parent))
    return False
