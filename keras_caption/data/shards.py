"""Dividing a split into shards, and writing each unless an earlier run already has."""

from __future__ import annotations

import hashlib
import json
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from pathlib import Path

from keras_caption.images.photos import PhotoError, open_photo, opened_file
from keras_caption.readers.schema import MAX_PHOTO_BYTES, Example
from keras_caption.storage.files import atomic_path, write_text
from keras_caption.storage.manifest import VERSION, Entry, Shard, Skipped

MAX_SHARD_IMAGES = 256
MAX_SHARD_BYTES = 128 * 2**20

_UNREADABLE = "The file cannot be read"


@dataclass(frozen=True)
class Written:
    """The outcome for one group of examples. No TFRecord file exists if all were skipped."""

    shard: Shard
    captions: int
    entries_digest: str
    skipped: tuple[Skipped, ...]


def plan_shards(examples: list[Example], bit: int = 0) -> list[list[Example]]:
    """Halves the examples by the bits of their names' hashes until every group fits a shard.

    Each shard is then a random sample, and adding or removing a photo changes only its own.
    """
    fits = len(examples) <= MAX_SHARD_IMAGES and sum(e.size for e in examples) <= MAX_SHARD_BYTES
    if fits or len(examples) == 1:
        return [sorted(examples, key=lambda example: example.name)] if examples else []
    halves: tuple[list[Example], list[Example]] = ([], [])
    for example in examples:
        halves[int(digest(example.name), 16) >> bit & 1].append(example)
    return [group for half in halves for group in plan_shards(half, bit + 1)]


def ensure_shard(folder: Path, split: str, examples: list[Example], pool: Executor) -> Written:
    """A shard is named after everything that goes into it, so a changed input gets a new file."""
    inputs = [(e.name, e.image_id, e.captions, e.size, e.changed) for e in examples]
    stem = f"{split}-{digest([VERSION, inputs])[:16]}"
    return _finished(folder, stem) or _write(folder, stem, examples, pool)


def read_checked(example: Example) -> bytes | Skipped:
    """A photo's bytes if all of it decodes; only a full decode finds a cut-off JPEG."""
    if example.size > MAX_PHOTO_BYTES:
        limit = MAX_PHOTO_BYTES // 10**6
        return Skipped(example.name, f"The file has more than {limit} MB. Scale it down.")
    try:
        if example.packed:
            image = example.packed.read()
        else:
            with opened_file(example.path) as file:
                image = file.read()
        open_photo(image)
    except OSError as error:
        return Skipped(example.name, f"{_UNREADABLE} ({error.strerror}). Check the path.")
    except PhotoError as error:
        return Skipped(example.name, f"The file {error.problem}")
    return image


def stored_entries(path: Path) -> list[Entry] | None:
    """What an entries file lists, or None unless its content proves that `prepare` wrote it."""
    try:
        stored = json.loads(path.read_bytes()) if path.is_file() else {}
        is_whole = digest(stored["entries"]) == stored["entries_digest"]
        if is_whole and Shard(**stored["shard"]).entries_file == path.name:
            return list(map(Entry.from_json, stored["entries"]))
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        pass
    return None


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _finished(folder: Path, stem: str) -> Written | None:
    try:
        stored = json.loads((folder / f"{stem}.entries.json").read_bytes())
        shard = Shard(**stored["shard"])
        whole = not shard.images or (folder / shard.file).stat().st_size == shard.size
        # A network drive's read error may be gone by now.
        retry = any(item["reason"].startswith(_UNREADABLE) for item in stored["skipped"])
        if whole and not retry and digest(stored["entries"]) == stored["entries_digest"]:
            return _outcome(stored)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def _write(folder: Path, stem: str, examples: list[Example], pool: Executor) -> Written:
    # Imported here so that a run with nothing to write does not wait for TensorFlow.
    from keras_caption.data.records import write_records

    records, skipped = [], []
    for example, result in zip(examples, pool.map(read_checked, examples), strict=True):
        if isinstance(result, Skipped):
            skipped.append(asdict(result))
        else:
            records.append((Entry(example.name, example.image_id, example.captions), result))
    path = folder / f"{stem}.tfrecord"
    if records:
        with atomic_path(path) as partial:
            write_records(partial, records)
    images_digest = digest([hashlib.sha256(image).hexdigest() for _, image in records])
    shard = Shard(path.name, len(records), path.stat().st_size if records else 0, images_digest)
    entries = [asdict(entry) for entry, _ in records]
    stored = {
        "shard": asdict(shard),
        "entries": entries,
        "entries_digest": digest(entries),
        "skipped": skipped,
    }
    write_text(folder / shard.entries_file, json.dumps(stored))
    return _outcome(stored)


def _outcome(stored: dict) -> Written:
    return Written(
        Shard(**stored["shard"]),
        sum(len(entry["captions"]) for entry in stored["entries"]),
        stored["entries_digest"],
        tuple(Skipped(**item) for item in stored["skipped"]),
    )
