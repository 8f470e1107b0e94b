"""From a folder or an annotation file to examples: one an image file, with all its captions."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from dataclasses import replace
from pathlib import Path

from keras_caption.data.manifest import SPLITS, Skipped, is_prepared, shard_files
from keras_caption.data.readers.annotations import Annotations, Item
from keras_caption.data.readers.discover import Search
from keras_caption.data.readers.example import Example, Options
from keras_caption.data.readers.photos import Photos, is_absolute
from keras_caption.data.readers.precedence import two_answers
from keras_caption.data.readers.records import collector_paused
from keras_caption.data.readers.splits import split_by_photo_paths
from keras_caption.data.readers.summary import log_summary
from keras_caption.errors import CaptionError

_Mention = tuple[Annotations, Item]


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
    if other := next((each for each, _ in mentions if each is not table), None):
        raise two_answers(table, other, first.name)
    captions = tuple(caption for _, item in mentions for caption in item.captions)
    name = posixpath.basename(first.name) if is_absolute(first.name) else first.name
    image_id = name if first.image_id is None else first.image_id
    stat = Path(path).stat()
    changed = (stat.st_mtime_ns, stat.st_ctime_ns)
    return Example(name, image_id, captions, _deciding(mentions).split, path, stat.st_size, changed)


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
