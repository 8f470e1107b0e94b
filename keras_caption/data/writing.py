"""From a user's photos and captions to a prepared folder."""

from __future__ import annotations

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, fields, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from keras_caption.data.destination import EarlierData, check_folder, input_files, record_sources
from keras_caption.data.shards import Written, digest, ensure_shard, plan_shards, read_checked
from keras_caption.data.sources import CaptionSource, Contents, first_few, path_of, read_contents
from keras_caption.errors import CaptionError
from keras_caption.readers.schema import Example, Options
from keras_caption.storage.files import PathLike, cache_folder, locked
from keras_caption.storage.manifest import (
    MANIFEST_FILE,
    SPLITS,
    VERSION,
    Manifest,
    Split,
    is_prepared,
    read_manifest,
    write_manifest,
)

logger = logging.getLogger(__name__)

# Each thread holds one decoded photo, which can take hundreds of megabytes.
_MAX_THREADS = 4
_IMAGES_FOR_VALIDATION = 4


def write_prepared(
    source: CaptionSource, out: PathLike, *, overwrite: bool = False, **options: Any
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
    contents = read_contents(source, settings)
    check_folder(folder, overwrite, contents.files)
    manifest = _write(contents, folder, overwrite=overwrite, wait=False)
    _report(manifest, folder)
    announce_division(manifest)
    return manifest


def resolve_data(source: CaptionSource, *, overwrite: bool = False, **options: Any) -> Path:
    """A prepared folder as it is, or an up-to-date prepared copy of a source in the cache.

    The arguments are those of `write_prepared`. `overwrite` has no effect, as the cache is ours.
    With `split="train"`, a prepared folder also gives all of its photos to training.
    """
    path = path_of(source)
    if path and is_prepared(path):
        if options.get("split") == "train":
            return _all_in_train(path)
        return path
    settings = _options(options)
    contents = read_contents(source, settings)
    folder = cache_folder("prepared") / _cache_key(contents, settings)
    manifest = _write(contents, folder, overwrite=True, wait=True)
    with locked(folder, wait=True):
        record_sources(folder, contents.files)
    _report(manifest, folder)
    return folder


def _all_in_train(folder: Path) -> Path:
    """A prepared folder in the cache that links to the same shards, and so shares features."""
    manifest = read_manifest(folder)
    if list(manifest.splits) == ["train"]:
        return folder
    splits = manifest.splits.values()
    shards = tuple(shard for split in splits for shard in split.shards)
    train = Split(sum(s.images for s in splits), sum(s.captions for s in splits), shards)
    identity = digest([manifest.identity, "train"])
    merged = cache_folder("prepared") / digest([str(folder.resolve()), identity])[:16]
    try:
        with locked(merged, wait=True):
            for name in (name for shard in shards for name in (shard.file, shard.entries_file)):
                if not (merged / name).is_symlink():
                    (merged / name).symlink_to(folder.resolve() / name)
            record_sources(merged, input_files(folder))
            write_manifest(
                merged, replace(manifest, identity=identity, splits={"train": train}, divided=0)
            )
    except OSError as error:
        raise CaptionError(
            f"Cannot link to {folder} from {merged}: {error.strerror}. To train on every photo, "
            "run `prepare` on the source again with --split train."
        ) from None
    return merged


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
    examples = (
        (e.name, e.image_id, e.captions, e.split, e.path, e.size, e.changed)
        for e in contents.examples
    )
    return digest(list(map(digest, examples)))[:16]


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


def divide(examples: list[Example]) -> dict[str, list[Example]]:
    """Keeps the given splits and divides the rest about 80/10/10 by a hash of the name.

    The photos of a group stay together.
    """
    splits: dict[str, list[Example]] = {name: [] for name in SPLITS}
    for example in examples:
        splits[example.split or _hashed_split(example)].append(example)
    if not any(example.split for example in examples):
        _fill_tiny_splits(splits)
    return splits


def announce_division(manifest: Manifest) -> None:
    """Says so if photos are held out of training by our choice and not by the user's."""
    if not manifest.divided or list(manifest.splits) == ["train"]:
        return
    logger.warning(
        "No split was given for %d of the %d photos, so they were divided automatically: %s. "
        'To train on every photo, use `train --all-photos`, or split="train" in Python.',
        manifest.divided,
        sum(split.images for split in manifest.splits.values()),
        ", ".join(f"{split.images} {name}" for name, split in manifest.splits.items()),
    )


def _position(example: Example) -> float:
    return int(digest(["split", example.group or example.name])[:8], 16) / 16**8


def _hashed_split(example: Example) -> str:
    position = _position(example)
    return "train" if position < 0.8 else "val" if position < 0.9 else "test"


def _fill_tiny_splits(splits: dict[str, list[Example]]) -> None:
    """Chance can leave a handful of photos with little to train on, or nothing to validate on."""
    while len(splits["train"]) < len(splits["val"]) + len(splits["test"]):
        larger = max(splits["test"], splits["val"], key=len)
        _move(min(larger, key=_position), larger, splits["train"])
    if not any(map(_is_usable, splits["train"])):
        _move_one(splits["test"], splits["val"], to=splits["train"])
    enough = sum(map(len, splits.values())) >= _IMAGES_FOR_VALIDATION
    if enough and not any(map(_is_usable, splits["val"])):
        kept = next(filter(_is_usable, sorted(splits["train"], key=_position)), None)
        _move_one(splits["test"], splits["train"], to=splits["val"], kept=kept)


def _move_one(*donors: list[Example], to: list[Example], kept: Example | None = None) -> None:
    for donor in donors:
        for example in sorted(donor, key=_position, reverse=True):
            if not (kept and _are_together(example, kept)) and _is_usable(example):
                _move(example, donor, to)
                return


def _move(example: Example, donor: list[Example], to: list[Example]) -> None:
    to += [each for each in donor if _are_together(each, example)]
    donor[:] = [each for each in donor if not _are_together(each, example)]


def _are_together(one: Example, other: Example) -> bool:
    return one is other or (bool(one.group) and one.group == other.group)


def _is_usable(example: Example) -> bool:
    return isinstance(read_checked(example), bytes)
