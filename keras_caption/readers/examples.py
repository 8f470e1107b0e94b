"""From a source to examples, each a photo with all its captions, or to scenes without photos."""

from __future__ import annotations

import logging
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.readers.annotations import Annotations, PhotoRow, select
from keras_caption.readers.columns import listed, photo_by_name, sample_fields
from keras_caption.readers.conventions import leaf, split_within
from keras_caption.readers.discovery import Search
from keras_caption.readers.formats import read_tables
from keras_caption.readers.lookup import Photos, is_absolute
from keras_caption.readers.precedence import are_shards, two_answers
from keras_caption.readers.schema import Example, NotAnnotations, Options, Table, collector_paused
from keras_caption.readers.splits import split_by_photo_paths
from keras_caption.storage.manifest import SPLITS, Skipped, is_prepared, shard_files
from keras_caption.text.wrappers import unwrapped

logger = logging.getLogger(__name__)

MAX_CAPTION_CHARACTERS = 2000

_SHOWN = 6
_InTable = tuple[Annotations, PhotoRow]


@collector_paused()
def read_source(
    source: Path, options: Options, files_used: list[Path] | None = None
) -> tuple[list[Example], list[Skipped]]:
    """The examples and what could not be used. Logs what was understood.

    The files that gave captions or splits are added to `files_used`.
    """
    if not source.exists():
        raise CaptionError(f"{source} does not exist. Give a folder or an annotation file.")
    photos = Photos(source, options.images)
    search = Search(source, photos, options)
    try:
        tables = search.run()
    except CaptionError:
        if not (source.is_dir() and shard_files(source)):
            raise
        raise CaptionError(
            f"{source} is already prepared. Give it to `train` or `evaluate`."
            if is_prepared(source)
            else f"Preparing {source} was interrupted. Run the same `prepare` again."
        ) from None
    if files_used is not None:
        files_used += search.files_used
    mentions = [(each, item) for each in tables for item in each.items if item.path]
    split_by_photo_paths([item for _, item in mentions], photos.top)
    skipped = list({item: None for each in tables for item in each.skipped})
    by_path: dict[str, list[_InTable]] = defaultdict(list)
    for each, item in mentions:
        by_path[item.path or ""].append((each, item))
    examples = [_example(group, skipped, tables, source) for group in by_path.values()]
    examples = _grouped(_with_distinct_names(examples), mentions)
    _log(tables, "captions")
    splits = Counter(
        f"{i.split} from {i.split_origin}" for (_, i), *_ in by_path.values() if i.split
    )
    if shown := [f"{count:,} {origin}" for origin, count in splits.most_common(_SHOWN)]:
        logger.info("Splits: %s%s.", "; ".join(shown), "; ..." * (len(splits) > _SHOWN))
    return with_checked_captions(examples, skipped, options), skipped


def with_checked_captions(
    examples: Sequence[Example], skipped: list[Skipped], options: Options
) -> list[Example]:
    """Takes off the wrappers, and adds to `skipped` the captions that are empty or too long."""
    kept = []
    groups = unwrapped([example.captions for example in examples], "captions", options.wrappers)
    for example, texts in zip(examples, groups, strict=True):
        captions = tuple(text for text in texts if 0 < len(text) <= MAX_CAPTION_CHARACTERS)
        if (longest := max(map(len, texts), default=0)) > MAX_CAPTION_CHARACTERS:
            reason = f"A caption has {longest} characters; the limit is {MAX_CAPTION_CHARACTERS}."
            skipped.append(Skipped(example.name, f"{reason} Shorten it."))
        elif not captions:
            skipped.append(Skipped(example.name, "The image has no caption."))
        if captions:
            is_same = captions == example.captions
            kept.append(example if is_same else replace(example, captions=captions))
    return kept


def _example(
    mentions: list[_InTable], skipped: list[Skipped], tables: Sequence[Annotations], source: Path
) -> Example:
    """One photo from all that mention it. If it is trained on, it is never tested on."""
    split = min((item.split for _, item in mentions), key=[*SPLITS, None].index)
    for name, other in {
        (i.name, i.split): None for _, i in mentions if i.split not in (split, None)
    }:
        reason = f"The image is in {split} too, so its {other} captions are left out."
        skipped.append(Skipped(name, reason))
    mentions = [(each, item) for each, item in mentions if item.split in (split, None)]
    answers: dict[tuple[str | None, str | None], dict[Annotations, list[str]]] = defaultdict(dict)
    for each, item in mentions:
        texts = answers[item.language, item.task if len(tables) > 1 else None].setdefault(each, [])
        # Some sets repeat a photo's whole list of captions in each of its rows.
        if len(item.captions) == 1 or texts != item.captions:
            texts += item.captions
    captions = []
    for (table, texts), *others in (by_table.items() for by_table in answers.values()):
        for other_table, more in (each for each in others if sorted(each[1]) != sorted(texts)):
            if not are_shards(table, other_table):
                raise two_answers(table, other_table, tables, source)
            texts = texts + more
        captions += texts
    first = mentions[0][1]
    name, path = (
        posixpath.basename(first.name) if is_absolute(first.name) else first.name,
        first.path or "",
    )
    if packed := first.packed:
        size, changed = packed.size, packed.version
    else:
        stat = Path(path).stat()
        size, changed = stat.st_size, (stat.st_mtime_ns, stat.st_ctime_ns)
    image_id = name if first.image_id is None else first.image_id
    return Example(name, image_id, tuple(captions), split, path, size, changed, packed)


def _with_distinct_names(examples: list[Example]) -> list[Example]:
    """Namesakes get their folders into their names, and a split's ids never repeat."""
    names = Counter(example.name for example in examples)
    top = os.path.commonpath([e.path for e in examples]) if len(names) < len(examples) else ""
    for index, example in enumerate(examples):
        if names[example.name] > 1:
            name = os.path.relpath(example.path, top)
            image_id = name if example.image_id == example.name else example.image_id
            examples[index] = replace(example, name=name, image_id=image_id)
    ids = Counter((example.split, example.image_id) for example in examples)
    return [replace(e, image_id=e.name) if ids[e.split, e.image_id] > 1 else e for e in examples]


def _grouped(examples: list[Example], mentions: Sequence[_InTable]) -> list[Example]:
    """Photos that share a row, also by way of a third, become a group that has one split."""
    rows: dict[object, str | None] = {}
    groups: dict[str | None, set[str | None]] = {}
    for each, item in (mention for mention in mentions if mention[1].shares_row):
        # The photos of an album, which each have their own caption, are rows of their own.
        texts = () if each.captions.name == "assistant" else item.captions
        pair = rows.setdefault((each, item.place, *texts), item.path), item.path
        small, large = sorted((groups.setdefault(path, {path}) for path in pair), key=len)
        if small is not large:
            large |= small
            groups |= dict.fromkeys(small, large)
    by_path: dict[str | None, Example] = {example.path: example for example in examples}
    divided = []
    for paths in {id(group): group for group in groups.values()}.values():
        members = [by_path[path] for path in paths]
        name, named = min(e.name for e in members), {e.split for e in members} - {None}
        split = min(named, key=[*SPLITS, None].index, default=None)
        by_path |= {e.path: replace(e, group=name, split=e.split or split) for e in members}
        divided += [name] * (len(named) > 1)
    if divided:
        logger.warning(
            "Your splits divide the photos of %d rows, such as that of %s. Photos that share a row "
            "share a caption, so scores on the held-out ones will be too high.",
            *(len(divided), divided[0]),
        )
    return list(by_path.values())


def _log(tables: Sequence[Annotations], role: str) -> None:
    tables = [each for each in tables if each.items]  # A file may have only other tasks.
    for each in tables[:_SHOWN]:
        logger.info("Read %s", each.described(role))
    if tables[_SHOWN:]:
        logger.info("Read %d more tables.", len(tables) - _SHOWN)
    if unused := list({name: None for each in tables for name in each.unused}):
        logger.info("Fields not used: %s.", listed(unused))


def read_each(
    tables: Sequence[Table], read: Callable[[Table], Annotations], options: Options, role: str
) -> list[Annotations]:
    """Reads every table of a file that can be, which must be at least one, without its photos."""
    found, problems = [], []
    for table in tables:
        try:
            found.append(read(table))
        except NotAnnotations as error:
            problems.append(error)
    if not found:
        raise problems[0]
    for problem in problems:
        logger.warning("Not read: %s", problem)
    for each in found:
        each.settle()
    select(found, options)
    _log(found, role)
    return found


@collector_paused()
def read_scenes(path: Path, options: Options) -> list[tuple[str, ...]]:
    """The captions of each unseen photo, in the file's order."""

    def read(table: Table) -> Annotations:
        fields = sample_fields(table)
        scene = next((name for name in table.fields if leaf(name) in ("scene", "sceneid")), None)
        photo = photo_by_name(table, fields, scene or table.id_field)
        return Annotations(table, fields, photo, options)

    scenes: dict[tuple[str, str | int], list[str]] = defaultdict(list)
    held_out = 0
    for each in read_each(read_tables(path, options, photos=False), read, options, "captions"):
        for number, item in enumerate(each.items):
            # The file is wanted whatever its name, but its parts keep their splits.
            if (item.split or split_within(each.table.name)) in ("val", "test"):
                held_out += 1
            elif item.captions:
                scenes[each.table.name, item.name or number] += item.captions
    groups = unwrapped(list(scenes.values()), "captions", options.wrappers)
    kept = [tuple(t for t in texts if 0 < len(t) <= MAX_CAPTION_CHARACTERS) for texts in groups]
    if held_out:
        logger.warning("Left out %d records of %s that are for val or test.", held_out, path)
    if unusable := sum(map(len, groups)) - sum(map(len, kept)):
        logger.warning("Left out %d empty or over-long captions of %s.", unusable, path)
    if not any(kept):
        raise CaptionError(f"{path} has no captions to train on.")
    return list(filter(None, kept))
