"""Which of a source's tables are read, and the question to ask where two could be meant."""

from __future__ import annotations

import glob
import logging
import re
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.readers.annotations import Annotations, PhotoRow
from keras_caption.readers.conventions import CaptionName, content_suffix, split_named
from keras_caption.readers.formats import SHARD_SUFFIXES
from keras_caption.readers.schema import choices

logger = logging.getLogger(__name__)


class Rank(IntEnum):
    """How likely a table is to be what the user means. Lower is likelier."""

    TABLE = 0
    TEXT_FILES = 1
    WORKBOOK = 2  # A text table beside one was usually exported from it for us.
    SENTENCES = 3
    METADATA = 4
    GENERATED = 5
    LABELS = 6


def rank_of(each: Annotations) -> Rank:
    table, captions = each.table, each.captions
    if not each.is_named and (captions.rank == CaptionName.ASIDE or not captions.has_sentences):
        return Rank.LABELS
    if table.path.is_dir():
        return Rank.TEXT_FILES if captions.name.startswith(".") else Rank.METADATA
    if has_result_fields(each) or "confidence" in table.fields:
        return Rank.GENERATED
    if not each.is_named:
        return Rank.SENTENCES
    return Rank.WORKBOOK if table.path.suffix.lower().startswith(".xls") else Rank.TABLE


def has_result_fields(each: Annotations) -> bool:
    """Whether it has the form that `evaluate --results` writes."""
    table = each.table
    is_plain_json = table.path.suffix == ".json" and not table.name
    return is_plain_json and set(table.fields) == {"image_id", "caption"}


def preferred(tables: Sequence[Annotations], source: Path) -> list[Annotations]:
    """Leaves out each table whose photos a better one has too. Asks if it has more photos."""
    chosen: list[Annotations] = []
    readers: dict[str, Annotations] = {}
    loose = {_mark(i) for each in tables for i in each.items if i.path and not i.packed}
    for each in sorted(tables, key=rank_of):
        rank, paths = rank_of(each), each.paths
        # An archive may lie beside its unpacked files.
        if paths and all(item.packed and _mark(item) in loose for item in each.items):
            logger.info("Not read: %s, which repeats the captions of other files.", each.table)
            continue
        # Metadata and labels often lie beside captions, and never add to them.
        is_extra = rank in (Rank.METADATA, Rank.LABELS)
        rivals = [readers[path] for path in sorted(paths & readers.keys())]
        rivals += [e for e in chosen if is_extra and e.captions.name != each.captions.name]
        if not (better := next((e for e in rivals if rank_of(e) < rank and e.paths), None)):
            chosen.append(each)
            readers |= dict.fromkeys(paths, each)
            continue
        reads_better = each.captions.has_sentences and not better.captions.has_phrases
        if rank < Rank.GENERATED and (len(paths) > len(readers) or reads_better):
            raise two_answers(better, each, tables, source)
        if {_mark(i) for i in each.items} != {_mark(i) for i in better.items}:
            option = " ".join(_option(each, better, tables, source)[:2])
            logger.warning(
                "Not read, in favour of %s: %s\n    To read it, add %s",
                better.title,
                each.described(),
                option,
            )
    return chosen


def are_shards(first: Annotations, second: Annotations) -> bool:
    """Whether two files are parts of one table, as `00001.tar` and `00002.tar` are."""
    one, other = first.table.path, second.table.path
    is_alike = _pattern(one) == _pattern(other) and one.parent == other.parent
    return content_suffix(one) in SHARD_SUFFIXES and is_alike


def two_answers(
    first: Annotations, second: Annotations, tables: Sequence[Annotations], source: Path
) -> CaptionError:
    offered = [_option(first, second, tables, source), _option(second, first, tables, source)]
    return CaptionError(
        f"Both {first.title} and {second.title} have captions, for {len(first.paths):,} and "
        f"{len(second.paths):,} photos.{choices(offered)}"
    )


def _option(
    wanted: Annotations, other: Annotations, tables: Sequence[Annotations], source: Path
) -> tuple[str, str, str]:
    """What reads a table without the other, together with the files of its other splits."""
    table, example = wanted.table, wanted.captions.example
    if table.path.is_dir() or table.path == other.table.path:
        name = ".".join(filter(None, [table.name, wanted.captions.name]))
        return "--caption-column", name, example
    paths = {each.table.path.relative_to(source) for each in tables if each.table.path != source}
    own, rival = (each.table.path.relative_to(source) for each in (wanted, other))
    family = [p for p in paths if _pattern(p) == _pattern(own) != _pattern(rival)] or [own]
    names = (glob.escape(path.as_posix()).replace(",", "?") for path in sorted(family))
    return "--files", ",".join(names), example


def _pattern(path: Path) -> str:
    """A file's name without its split, and a shard's without its number."""
    name = re.sub("[A-Za-z]+", lambda word: "*" if split_named(word[0]) else word[0], str(path))
    return re.sub(r"[\da-f]{16}|\d+", "", name) if content_suffix(path) in SHARD_SUFFIXES else name


def _mark(item: PhotoRow) -> tuple[str, str]:
    return item.name.rpartition("/")[2].partition(".")[0], " ".join("".join(item.captions).split())
