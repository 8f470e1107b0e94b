"""From a source to examples, each a photo with all its captions, or to scenes without photos."""

from __future__ import annotations

import logging
import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.readers.accounting import are_shards, log_summary, two_answers
from keras_caption.readers.annotations import Annotations, CaptionReader, Item
from keras_caption.readers.columns import (
    Field,
    choose_split,
    label,
    listed,
    photo_by_name,
    sample_fields,
)
from keras_caption.readers.conventions import KEY, is_missing, leaf, split_within, without_number
from keras_caption.readers.discovery import Search
from keras_caption.readers.formats import read_tables
from keras_caption.readers.lookup import Photos, is_absolute
from keras_caption.readers.schema import Example, NotAnnotations, Options, Table, collector_paused
from keras_caption.readers.splits import split_by_photo_paths
from keras_caption.storage.manifest import SPLITS, Skipped, is_prepared, shard_files

_Mention = tuple[Annotations, Item]


logger = logging.getLogger(__name__)


@collector_paused()
def read_source(
    source: Path, options: Options, files_used: list[Path] | None = None
) -> tuple[list[Example], list[Skipped]]:
    """The examples and what could not be used. Logs what was understood.

    The files that gave captions or splits are added to `files_used`.
    """
    photos = Photos(source, options.images)
    search = Search(source, photos, options)
    tables = _run(search, source)
    if files_used is not None:
        files_used += search.files_used
    split_by_photo_paths([i for each in tables for i in each.items if i.path], photos.top)
    skipped = [item for each in tables for item in each.skipped]
    mentions: dict[str, list[_Mention]] = {}
    for each in tables:
        for item in each.items:
            if item.path:
                mentions.setdefault(item.path, []).append((each, item))
    kept = {path: _in_one_split(group, skipped) for path, group in mentions.items()}
    examples = [_example(path, group) for path, group in kept.items()]
    log_summary(tables, [_deciding(group) for group in kept.values()])
    return _with_distinct_names(examples), skipped


def _run(search: Search, source: Path) -> list[Annotations]:
    if not source.exists():
        raise CaptionError(f"{source} does not exist. Give a folder or an annotation file.")
    try:
        return search.run()
    except CaptionError:
        if not (source.is_dir() and shard_files(source)):
            raise
    if is_prepared(source):
        raise CaptionError(f"{source} is already prepared. Give it to `train` or `evaluate`.")
    raise CaptionError(f"Preparing {source} was interrupted. Run the same `prepare` again.")


def _deciding(mentions: list[_Mention]) -> Item:
    """The mention whose split counts: a photo that was trained on is never tested on."""
    return min((item for _, item in mentions), key=lambda i: [*SPLITS, None].index(i.split))


def _in_one_split(mentions: list[_Mention], skipped: list[Skipped]) -> list[_Mention]:
    split, kept = _deciding(mentions).split, []
    for table, item in mentions:
        if item.split in (split, None):
            kept.append((table, item))
        else:
            reason = f"The image is in {split} too, so its {item.split} captions are left out."
            skipped.append(Skipped(item.name, reason))
    return kept


def _example(path: str, mentions: list[_Mention]) -> Example:
    table, first = mentions[0]
    by_table: dict[Annotations, list[str]] = {}
    for each, item in mentions:
        by_table.setdefault(each, []).extend(item.captions)
    captions = by_table.pop(table)
    for other, more in by_table.items():
        if sorted(more) != sorted(captions):
            if not are_shards(table, other):
                raise two_answers(table, other, first.name)
            captions += more
    name = posixpath.basename(first.name) if is_absolute(first.name) else first.name
    image_id = name if first.image_id is None else first.image_id
    if packed := first.packed:
        size, changed = packed.size, packed.version
    else:
        stat = Path(path).stat()
        size, changed = stat.st_size, (stat.st_mtime_ns, stat.st_ctime_ns)
    split = _deciding(mentions).split
    return Example(name, image_id, tuple(captions), split, path, size, changed, packed)


def _with_distinct_names(examples: list[Example]) -> list[Example]:
    """Namesakes get their folders into their names, and a split's ids never repeat."""
    names = Counter(example.name for example in examples)
    if namesakes := [example.path for example in examples if names[example.name] > 1]:
        top = os.path.commonpath([*namesakes, *(e.path for e in examples)])
        examples = [_renamed(e, top) if names[e.name] > 1 else e for e in examples]
    ids = Counter((example.split, example.image_id) for example in examples)
    return [replace(e, image_id=e.name) if ids[e.split, e.image_id] > 1 else e for e in examples]


def _renamed(example: Example, top: str) -> Example:
    name = os.path.relpath(example.path, top)
    image_id = name if example.image_id == example.name else example.image_id
    return replace(example, name=name, image_id=image_id)


@collector_paused()
def read_scenes(path: Path, options: Options) -> list[tuple[str, ...]]:
    """The captions of each unseen photo, in the file's order."""
    scenes, problems = [], []
    for table in read_tables(path, options, photos=False):
        try:
            scenes += _scenes(table, options)
        except NotAnnotations as error:
            problems.append(str(error))
    if not scenes:
        raise CaptionError(problems[0] if problems else f"{path} has no captions to train on.")
    return scenes


def _scenes(table: Table, options: Options) -> list[tuple[str, ...]]:
    fields = sample_fields(table)
    scene = table.id_field or _scene_field(fields)
    split = choose_split(fields, scene)
    reader = CaptionReader(table, fields, [scene, *split.fields], options)
    # A file that the user names is wanted whatever it is called, but its parts keep their splits.
    section = split_within(table.name)
    scenes: dict[str | int, list[str]] = {}
    held_out = unusable = 0
    for number, record in enumerate(filter(reader.wants, table.records)):
        if ((split.fields and split.of(record, table)) or section) in ("val", "test"):
            held_out += 1
            continue
        captions, problems = reader.read(record)
        unusable += len(problems)
        if captions:
            name = without_number(record.text(scene))
            scenes.setdefault(number if is_missing(name) else name, []).extend(captions)
    if scenes:
        grouped = f", scenes from {label(scene)}" if scene else ""
        first = next(iter(scenes.values()))[0]
        logger.info("Read %s: captions from %s%s.\n    %.120r", table, reader, grouped, first)
        if reader.unused:
            logger.info("Fields not used: %s.", listed(reader.unused))
    if held_out:
        logger.warning("Left out %d records of %s that are for val or test.", held_out, table)
    if unusable:
        logger.warning("Left out %d empty, rejected or over-long captions of %s.", unusable, table)
    return list(map(tuple, scenes.values()))


def _scene_field(fields: Sequence[Field]) -> str | None:
    named = [field for field in fields if leaf(field.name) in ("scene", "sceneid")]
    found = named or photo_by_name(fields) or [field for field in fields if field.name == KEY]
    return found[0].name if found else None
