"""What a prepared folder holds. Reading it needs neither TensorFlow nor any image bytes."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from keras_caption.errors import CaptionError
from keras_caption.storage.files import PathLike, write_text

VERSION = 1
SPLITS = ("train", "val", "test")
MANIFEST_FILE = "manifest.json"
FORMAT = "keras-caption prepared data"

_SHARD_FILE = re.compile(r"(train|val|test)-[0-9a-f]{16}\.(tfrecord|entries\.json)")
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class Shard:
    """One TFRecord file of `size` bytes. `images_digest` hashes its image bytes alone."""

    file: str
    images: int
    size: int
    images_digest: str

    @property
    def entries_file(self) -> str:
        return self.file.removesuffix(".tfrecord") + ".entries.json"


@dataclass(frozen=True)
class Split:
    images: int
    captions: int
    shards: tuple[Shard, ...]


@dataclass(frozen=True)
class Entry:
    """One record without its image. `image_id` is COCO's id, or else the name."""

    name: str
    image_id: int | str
    captions: tuple[str, ...]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Entry:
        return cls(stored["name"], stored["image_id"], tuple(stored["captions"]))


@dataclass(frozen=True)
class Skipped:
    """An image or a line that was left out."""

    source: str
    reason: str


@dataclass(frozen=True)
class Manifest:
    """The contents of a prepared folder.

    Attributes:
        identity: Hashes the images, captions and splits, wherever and whenever prepared.
        source_key: Hashes the source's path. Empty where that is not known, or there is none.
        divided: How many images came without a split, and were given one by `prepare`.
    """

    version: int
    source_name: str
    identity: str
    splits: dict[str, Split]
    skipped: tuple[Skipped, ...]
    source_key: str = ""
    divided: int = 0

    def summary(self) -> dict[str, Any]:
        """The object that `prepare --json` prints."""
        return {
            "splits": {
                name: {"images": split.images, "captions": split.captions}
                for name, split in self.splits.items()
            },
            "skipped": [asdict(item) for item in self.skipped],
        }


def is_prepared(folder: PathLike) -> bool:
    """Whether `prepare` wrote the folder's manifest, even if that has been damaged since."""
    path = Path(folder) / MANIFEST_FILE
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return FORMAT.encode() in file.read(256) or bool(shard_files(folder))


def is_prepared_file(path: Path) -> bool:
    return is_shard_name(path.name) or (path.name == MANIFEST_FILE and is_prepared(path.parent))


def shard_files(folder: PathLike) -> list[Path]:
    """The files in a folder that are named as shards and their entries are."""
    return [path for path in Path(folder).glob("*-*") if is_shard_name(path.name)]


def is_shard_name(name: str) -> bool:
    return _SHARD_FILE.fullmatch(name) is not None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_text(folder / MANIFEST_FILE, json.dumps({"format": FORMAT, **asdict(manifest)}, indent=1))


def read_manifest(folder: PathLike) -> Manifest:
    """Reads a manifest and checks that every shard is there at its full size."""
    folder = Path(folder)
    if not is_prepared(folder):
        raise CaptionError(
            f"{folder} is not a prepared folder, or preparing it was interrupted. "
            f"Run `keras-caption prepare SOURCE --out {folder}`."
        )
    manifest = parse_manifest(folder / MANIFEST_FILE)
    for split in manifest.splits.values():
        for shard in split.shards:
            path = folder / shard.file
            if not path.is_file():
                raise CaptionError(f"The shard {path} is missing. Run `prepare` again.")
            if path.stat().st_size != shard.size:
                raise CaptionError(
                    f"The shard {path} is damaged: it has {path.stat().st_size} bytes instead of "
                    f"{shard.size}. Run `prepare` again."
                )
    return manifest


def read_entries(folder: PathLike, split: str) -> list[Entry]:
    """A split's names and captions, in the order of its shards' records."""
    splits = read_manifest(folder).splits
    if split not in splits:
        raise CaptionError(
            f"The data has no {split!r} split, only {', '.join(splits)}. Choose one of those, or "
            f"put every image in one split with `prepare --split NAME`."
        )
    return [entry for shard in splits[split].shards for entry in _shard_entries(folder, shard)]


def _shard_entries(folder: PathLike, shard: Shard) -> list[Entry]:
    path = Path(folder) / shard.entries_file
    try:
        entries = [Entry.from_json(entry) for entry in json.loads(path.read_bytes())["entries"]]
    except (OSError, *_MALFORMED):
        entries = []
    if len(entries) != shard.images:
        raise CaptionError(f"{path} is missing or damaged. Run `prepare` again.")
    return entries


def parse_manifest(path: Path) -> Manifest:
    """Reads a manifest without looking at its shards."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] <= VERSION:
            return Manifest(
                stored["version"],
                stored["source_name"],
                stored["identity"],
                {name: _parse_split(split) for name, split in stored["splits"].items()},
                tuple(Skipped(**item) for item in stored["skipped"]),
                stored.get("source_key", ""),
                stored.get("divided", 0),
            )
    except _MALFORMED:
        raise CaptionError(f"{path} is damaged. Run `prepare` again.") from None
    raise CaptionError(
        f"{path.parent} has format version {stored['version']}, and this keras-caption reads up to "
        f"version {VERSION}. Upgrade keras-caption, or prepare the data again."
    )


def _parse_split(stored: dict[str, Any]) -> Split:
    shards = tuple(Shard(**shard) for shard in stored["shards"])
    if not all(is_shard_name(shard.file) for shard in shards):
        raise ValueError("not a shard's name")
    return Split(stored["images"], stored["captions"], shards)
