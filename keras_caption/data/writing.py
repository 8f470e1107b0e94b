"""From a user's photos and captions to a prepared folder."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from keras_caption.data.manifest import (
    MANIFEST_FILE,
    VERSION,
    Manifest,
    Skipped,
    Split,
    is_prepared,
    read_manifest,
    shard_files,
    write_manifest,
)
from keras_caption.data.readers.example import Example, Options
from keras_caption.data.readers.source import read_source
from keras_caption.data.shards import Written, digest, ensure_shard, plan_shards
from keras_caption.data.splits import divide
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike, cache_folder, locked

logger = logging.getLogger(__name__)

# Each thread holds one decoded photo, which can take hundreds of megabytes.
_MAX_THREADS = 4
_SKIPPED_SHOWN = 3


def write_prepared(
    source: PathLike,
    out: PathLike,
    *,
    images: PathLike | None = None,
    split: str | None = None,
    encoding: str | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
) -> Manifest:
    """Writes TFRecord shards and a manifest, reusing every shard whose input is unchanged.

    Args:
        source: A folder or an annotation file.
        out: The folder to write. Other files in it are left alone.
        images: The folder of the photos, if they are not beside or below the annotations.
        split: Puts every image in this split.
        encoding: The annotations' text encoding, if it is not recognised.
        image_column: The header of a table's file names, if it is not recognised.
        caption_column: The header of a table's captions, if it is not recognised.
    """
    options = Options(_folder(images), split, encoding, image_column, caption_column)
    return _prepare(Path(source).expanduser(), Path(out).expanduser(), options, wait=False)


def resolve_data(
    path: PathLike,
    *,
    images: PathLike | None = None,
    split: str | None = None,
    encoding: str | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
) -> Path:
    """A prepared folder as it is, or an up-to-date prepared copy of a source in the cache."""
    path = Path(path).expanduser()
    if is_prepared(path):
        read_manifest(path)
        return path
    options = Options(_folder(images), split, encoding, image_column, caption_column)
    places = [str(place.resolve()) for place in (path, options.images) if place]
    key = digest([places, options.split, encoding, image_column, caption_column])[:16]
    out = cache_folder() / "prepared" / key
    skipped = _prepare(path, out, options, wait=True).skipped
    if skipped:
        logger.warning(
            "Skipped %d of the items in %s; %s lists them all.%s",
            *(len(skipped), path, out / MANIFEST_FILE, _first_few(skipped)),
        )
    return out


def _prepare(source: Path, out: Path, options: Options, wait: bool) -> Manifest:
    try:
        examples, skipped = read_source(source, options)
    except OSError as error:
        raise CaptionError(
            f"Cannot read {error.filename or source}: {error.strerror}. Check the path."
        ) from None
    _require_images(len(examples), source, skipped)
    try:
        if (out / MANIFEST_FILE).exists() and not is_prepared(out):
            raise CaptionError(
                f"{out} already has a {MANIFEST_FILE} that `prepare` did not write. "
                "Choose another folder."
            )
        with locked(out, wait=wait):
            written = _write_shards(out, divide(examples))
            manifest = _manifest(source, written, skipped)
            _require_images(len(manifest.splits), source, manifest.skipped)
            write_manifest(out, manifest)
            _remove_old_shards(out, written)
    except OSError as error:
        raise CaptionError(
            f"Cannot write to {out}: {error.strerror or error}. Check that it is a writable folder "
            "on a disk with free space, then run the same command again; finished shards are kept."
        ) from None
    return manifest


def _write_shards(out: Path, splits: dict[str, list[Example]]) -> dict[str, list[Written]]:
    written: dict[str, list[Written]] = {name: [] for name in splits}
    total = sum(map(len, splits.values()))
    with (
        ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool,
        tqdm(total=total, desc="Preparing", unit="image", disable=None, leave=False) as progress,
    ):
        for name, examples in splits.items():
            for group in plan_shards(examples):
                written[name].append(ensure_shard(out, name, group, pool))
                progress.update(len(group))
    return written


def _manifest(source: Path, written: dict[str, list[Written]], skipped: list[Skipped]) -> Manifest:
    splits, content = {}, []
    for name, outcomes in written.items():
        skipped = skipped + [item for outcome in outcomes for item in outcome.skipped]
        if kept := [outcome for outcome in outcomes if outcome.shard.images]:
            shards = tuple(outcome.shard for outcome in kept)
            captions = sum(outcome.captions for outcome in kept)
            splits[name] = Split(sum(shard.images for shard in shards), captions, shards)
            content += [(name, o.shard.images_digest, o.entries_digest) for o in kept]
    return Manifest(VERSION, source.resolve().name, digest(content), splits, tuple(skipped))


def _remove_old_shards(out: Path, written: dict[str, list[Written]]) -> None:
    shards = [outcome.shard for outcomes in written.values() for outcome in outcomes]
    current = {name for shard in shards for name in (shard.file, shard.entries_file)}
    for path in shard_files(out):
        if path.name not in current:
            path.unlink()


def _require_images(found: int, source: Path, skipped: Sequence[Skipped]) -> None:
    if not found:
        raise CaptionError(
            f"{source} gives no usable image with a caption. If the photos are in another folder, "
            f"name it with --images.{_first_few(skipped)}"
        )


def _first_few(skipped: Sequence[Skipped]) -> str:
    return "".join(f"\n  {item.source}: {item.reason}" for item in skipped[:_SKIPPED_SHOWN])


def _folder(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()
