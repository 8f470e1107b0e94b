"""From a user's photos and captions to a prepared folder."""

from __future__ import annotations

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, fields, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from keras_caption.data.destination import EarlierData, check_folder
from keras_caption.data.inputs import record_sources
from keras_caption.data.manifest import (
    MANIFEST_FILE,
    VERSION,
    Manifest,
    Split,
    is_prepared,
    read_manifest,
    write_manifest,
)
from keras_caption.data.merging import all_in_train
from keras_caption.data.readers.example import Example, Options
from keras_caption.data.shards import Written, digest, ensure_shard, plan_shards
from keras_caption.data.sources import Contents, Source, first_few, opened_source, path_of
from keras_caption.data.splits import announce_division, divide
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike, cache_folder, locked

logger = logging.getLogger(__name__)

# Each thread holds one decoded photo, which can take hundreds of megabytes.
_MAX_THREADS = 4


def write_prepared(
    source: Source, out: PathLike, *, overwrite: bool = False, **options: Any
) -> Manifest:
    """Writes TFRecord shards and a manifest, reusing every shard whose input is unchanged.

    Args:
        source: A folder or a caption file; an iterable of `(photo, captions)` or of
            `(photo, captions, split)`; or a mapping from a split's name to such an iterable.
        out: The folder to write. Other files in it are left alone.
        overwrite: Allows replacing another source's data, or a user's `manifest.json`.
        **options: The fields of `Options`, such as `split`, which puts every image in that one.
    """
    folder, settings = Path(out).expanduser(), _options(options)
    check_folder(folder, overwrite)
    with opened_source(source, settings) as contents:
        check_folder(folder, overwrite, contents.files)
        manifest = _write(contents, folder, overwrite=overwrite, wait=False)
    _report(manifest, folder)
    return manifest


def resolve_data(source: Source, *, overwrite: bool = False, **options: Any) -> Path:
    """A prepared folder as it is, or an up-to-date prepared copy of a source in the cache.

    The arguments are those of `write_prepared`. `overwrite` has no effect, as the cache is ours.
    With `split="train"`, a prepared folder also gives all of its photos to training.
    """
    path = path_of(source)
    if path and is_prepared(path):
        if options.get("split") == "train":
            return all_in_train(path)
        announce_division(read_manifest(path))
        return path
    settings = _options(options)
    with opened_source(source, settings) as contents:
        folder = cache_folder() / "prepared" / _cache_key(contents, settings)
        manifest = _write(contents, folder, overwrite=True, wait=True)
    with locked(folder, wait=True):
        record_sources(folder, contents.files)
    _report(manifest, folder)
    return folder


def _options(given: dict[str, Any]) -> Options:
    known = [option.name for option in fields(Options)]
    if unknown := given.keys() - known:
        raise TypeError(f"prepare takes no {min(unknown)!r}. Its options are: {', '.join(known)}.")
    images = given.get("images")
    return Options(**{**given, "images": None if images is None else Path(images).expanduser()})


def _cache_key(contents: Contents, options: Options) -> str:
    """Files keep their folder through edits. An iterable has only its content to be known by."""
    if contents.key:
        return digest([contents.key, astuple(replace(options, images=None))])[:16]
    return digest([digest(astuple(replace(e, path=""))) for e in contents.examples])[:16]


def _write(contents: Contents, out: Path, *, overwrite: bool, wait: bool) -> Manifest:
    if not contents.examples:
        raise contents.nothing_usable(contents.skipped)
    try:
        with locked(out, wait=wait):
            earlier = EarlierData(out)
            if not overwrite:
                earlier.require_same_source(contents)
            written = _write_shards(out, divide(contents.examples))
            manifest = _manifest(contents, written)
            if not manifest.splits:
                raise contents.nothing_usable(manifest.skipped)
            write_manifest(out, manifest)
            earlier.remove(keep={each.shard.file for split in written.values() for each in split})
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


def _manifest(contents: Contents, written: dict[str, list[Written]]) -> Manifest:
    splits, content, unusable = {}, [], []
    for name, outcomes in written.items():
        unusable += [item for outcome in outcomes for item in outcome.skipped]
        if kept := [outcome for outcome in outcomes if outcome.shard.images]:
            shards = tuple(outcome.shard for outcome in kept)
            captions = sum(outcome.captions for outcome in kept)
            splits[name] = Split(sum(shard.images for shard in shards), captions, shards)
            content += [(name, o.shard.images_digest, o.entries_digest) for o in kept]
    divided = {e.name for e in contents.examples if not e.split} - {s.source for s in unusable}
    named = (replace(s, source=contents.places.get(s.source, s.source)) for s in unusable)
    skipped = (*contents.skipped, *named)
    return Manifest(
        VERSION, contents.name, digest(content), splits, skipped, contents.key, len(divided)
    )


def _report(manifest: Manifest, folder: Path) -> None:
    if skipped := manifest.skipped:
        logger.warning(
            "Skipped %d of the items in %s; %s lists them all.%s",
            *(len(skipped), manifest.source_name, folder / MANIFEST_FILE, first_few(skipped)),
        )
    announce_division(manifest)
