"""From a folder or an annotation file to examples: one an image file, with all its captions."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from keras_caption.data.manifest import SPLITS, Skipped, is_prepared, shard_files
from keras_caption.data.readers.annotations import Annotations, Item, split_named
from keras_caption.data.readers.discover import read_folder
from keras_caption.data.readers.example import Example, Options
from keras_caption.data.readers.forms import read_annotations
from keras_caption.data.readers.locate import ImageFolder, reused_names
from keras_caption.data.readers.split_lists import list_key, splits_listed_in
from keras_caption.errors import CaptionError

_ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|labels?|.*text", re.IGNORECASE)


def read_source(source: Path, options: Options) -> tuple[list[Example], list[Skipped]]:
    files = _annotation_files(source, options)
    top = (source if source.is_dir() else source.parent).resolve()
    reused = reused_names(item.name for file in files for item in file.items)
    mentions: dict[str, list[tuple[Path, Item]]] = {}
    skipped: list[Skipped] = []
    for file in files:
        skipped += file.skipped
        unlisted = _assign_splits(file, source, options)
        folders = [ImageFolder(root, reused) for root in _image_roots(file, top, options)]
        for item, found in zip(file.items, _locate(file.items, folders), strict=True):
            if isinstance(found, Skipped):
                skipped.append(found)
            elif item.name in unlisted:
                skipped.append(Skipped(item.name, "The image is in none of the split lists."))
            else:
                mentions.setdefault(found, []).append((file.path, item))
    examples = [_merge(path, group, skipped) for path, group in mentions.items()]
    return _with_distinct_names(_with_folder_splits(examples, options.images or top)), skipped


def _annotation_files(source: Path, options: Options) -> list[Annotations]:
    if not source.exists():
        raise CaptionError(f"{source} does not exist. Give a folder or an annotation file.")
    if not source.is_dir():
        return [read_annotations(source, options)]
    try:
        return read_folder(source, options)
    except CaptionError:
        if not shard_files(source):
            raise
    if is_prepared(source):
        raise CaptionError(f"{source} is already prepared. Give it to `train` or `evaluate`.")
    raise CaptionError(f"Preparing {source} was interrupted. Run the same `prepare` again.")


def _assign_splits(file: Annotations, source: Path, options: Options) -> set[str]:
    """Takes splits from the file's name, or lists beside it. Returns the names that those omit."""
    items = [item for item in file.items if item.split is None]
    if not items:
        return set()
    folders = file.path.relative_to(source).parts[-2::-1]
    is_file = not file.path.is_dir()
    named = next(filter(None, map(split_named, (file.path.stem, *folders))), None)
    if is_file and named:
        for item in items:
            item.split = named
        return set()
    listed = splits_listed_in(file.path.parent if is_file else file.path, options.encoding)
    for item in items:
        key = list_key(item.name)
        item.split = listed.get(key) or listed.get(posixpath.basename(key))
    if not any(item.split for item in items):
        return set()
    return {item.name for item in items if item.split is None}


def _image_roots(file: Annotations, top: Path, options: Options) -> list[Path]:
    if options.images:
        return [options.images.resolve()]
    own = (file.path if file.path.is_dir() else file.path.parent).resolve()
    above = [own.parent] if _ANNOTATION_FOLDER.fullmatch(own.name) else []
    return list(dict.fromkeys([own, *above, top]))


def _locate(items: list[Item], folders: list[ImageFolder]) -> list[str | Skipped]:
    """Uses the nearest folder that has any of the images, so that namesakes elsewhere stay out."""
    for folder in folders:
        found = [folder.find(item) for item in items]
        if any(isinstance(path, str) for path in found):
            break
    return found


def _merge(path: str, mentions: list[tuple[Path, Item]], skipped: list[Skipped]) -> Example:
    """One example from all that is said about a file, which may be in one split only."""
    given = {item.split for _, item in mentions}
    split = next((name for name in SPLITS if name in given), None)
    kept = []
    for file, item in mentions:
        if item.split in (split, None):
            kept.append((file, item))
        else:
            reason = f"The image is in {split} too, so its {item.split} captions are left out."
            skipped.append(Skipped(item.name, reason))
    first_file, first = kept[0]
    if other := next((file for file, _ in kept if file != first_file), None):
        raise CaptionError(
            f"Both {first_file} and {other} have captions for {first.name}. "
            "Give the file to use instead of the folder."
        )
    captions = tuple(caption for _, item in kept for caption in item.captions)
    is_absolute = re.match(r"/|\w+:/", first.name)
    name = posixpath.basename(first.name) if is_absolute else first.name
    image_id = name if first.image_id is None else first.image_id
    stat = Path(path).stat()
    changed = (stat.st_mtime_ns, stat.st_ctime_ns)
    return Example(name, image_id, captions, split, path, stat.st_size, changed)


def _with_folder_splits(examples: list[Example], top: Path) -> list[Example]:
    """Photos that are all sorted into folders such as train/ and test/ keep those splits."""
    splits, top = [], top.resolve()
    for example in examples:
        folders = os.path.relpath(example.path, top).split("/")[:-1]
        splits.append(next(filter(None, map(split_named, folders)), None))
        if example.split or not splits[-1]:
            return examples
    if "train" not in splits or len(set(splits)) < 2:
        return examples
    return [replace(example, split=split) for example, split in zip(examples, splits, strict=True)]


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
