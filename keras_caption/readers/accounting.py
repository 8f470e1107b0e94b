"""Choosing among the tables of a source, and accounting for all that the choice leaves unused.

What is unused is named. If it could as well have been the captions, or would cover more photos,
the user is asked.
"""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.readers.annotations import Annotations, Item
from keras_caption.readers.columns import label, listed, sample_fields
from keras_caption.readers.conventions import content_suffix
from keras_caption.readers.formats import SHARD_SUFFIXES
from keras_caption.readers.per_photo import EMBEDDED_FIELD
from keras_caption.readers.schema import Table

logger = logging.getLogger(__name__)

# The fields of `evaluate --results`.
_RESULT_FIELDS = {"image_id", "caption"}
_RESULT_FILE = re.compile(r"result|predict|preds|generated|output", re.IGNORECASE)
_ABOUT_RIGHTS = re.compile(r"readme|licen[cs]|credits|attribution", re.IGNORECASE)
_SHOWN = 6


class Standing(IntEnum):
    """How likely a table is to be what the user means. Lower is likelier.

    The first three call their captions so, and the fourth has only sentences to show. Labels,
    notes and what a model wrote are doubtful.
    """

    TABLE = 0
    PER_PHOTO = 1
    WORKBOOK = 2
    UNNAMED = 3
    DOUBTFUL = 4


def standing(annotations: Annotations) -> Standing:
    table = annotations.table
    if not annotations.captions.is_named and not annotations.captions.are_sentences:
        return Standing.DOUBTFUL
    is_generated = _has_result_fields(table) or "confidence" in table.fields
    if table.path.is_file() and (is_generated or _ABOUT_RIGHTS.match(table.path.name)):
        return Standing.DOUBTFUL
    if not annotations.captions.is_named:
        return Standing.UNNAMED
    if table.path.is_dir():
        return Standing.PER_PHOTO
    # A text table beside a workbook was usually exported from it for us.
    return Standing.WORKBOOK if table.path.suffix.lower().startswith(".xls") else Standing.TABLE


def is_results_file(table: Table) -> bool:
    """Whether both its name and its fields say that a model wrote it, to be scored."""
    return _has_result_fields(table) and bool(_RESULT_FILE.search(table.path.stem))


def are_shards(first: Annotations, second: Annotations) -> bool:
    """Whether two files are parts of one table, as `00001.tar` and `00002.tar` are."""
    one, other = first.table.path, second.table.path
    names = {re.sub(r"[\da-f]{16}|\d+", "", path.name) for path in (one, other)}
    return content_suffix(one) in SHARD_SUFFIXES and one.parent == other.parent and len(names) == 1


def preferred(candidates: list[Annotations]) -> list[Annotations]:
    """Leaves out copies, labels beside captions, and tables whose photos a better one has too."""
    standings = {each: standing(each) for each in _without_copies(candidates)}
    ranked = sorted(standings, key=standings.__getitem__)
    readers: dict[str, Annotations] = {}
    for each in ranked:
        earlier = (readers[item.path] for item in each.items if item.path in readers)
        better = next((other for other in earlier if standings[other] < standings[each]), None)
        if _is_labels(each) and ranked[0].captions.is_named:
            better = better or ranked[0]
        if not better:
            readers |= dict.fromkeys(each.paths, each)
        elif _could_as_well_be(each, better, len(readers)):
            raise two_answers(better, each)
        else:
            pass_over(each, better)
            del standings[each]
    return list(standings)


def pass_over(unused: Annotations, used: Annotations) -> None:
    logger.warning(
        "Not read, in favour of %s: %s\n    %s",
        _name(used),
        described(unused),
        _remedy(used, unused),
    )


def two_answers(first: Annotations, second: Annotations, photo: str = "") -> CaptionError:
    counts = f"{len(first.paths):,} and {len(second.paths):,} photos"
    return CaptionError(
        f"Both {_name(first)} and {_name(second)} have captions, for {photo or counts}. "
        f"{_remedy(first, second)}\n  {described(first)}\n  {described(second)}"
    )


def check_labels(chosen: Sequence[Annotations], unused: Sequence[Table]) -> None:
    """Labels serve as captions only where nothing has sentences, and never without a word."""
    if not chosen or not all(map(_is_labels, chosen)):
        return
    first = chosen[0]
    for table in unused:
        if sentences := [field for field in sample_fields(table) if field.is_varied_sentences]:
            raise CaptionError(
                f"{first.table} has only labels, and the sentences in {table} lead to no photos. "
                "If the two share a key, give it the same header in both. To train on the labels, "
                f"add --caption-column {first.captions.fields[0]!r}."
                f"\n  {first.captions.sample}\n  {sentences[0]}"
            )
    logger.warning(
        "Found nothing that is called a caption or reads as one, and took %s. If that is wrong, "
        "name the captions with --caption-column.",
        first.captions.sample,
    )


def log_unused(problems: Sequence[str], files: Sequence[Path]) -> None:
    for problem in problems[:_SHOWN]:
        logger.warning("Not read: %s", problem)
    if problems[_SHOWN:]:
        logger.warning(
            "Not read: %d more files. Give one alone to see why.", len(problems) - _SHOWN
        )
    if files:
        logger.info("%s", unused_files(files))


def unused_files(files: Sequence[Path]) -> str:
    kinds: dict[str, list[Path]] = {}
    for path in files:
        kinds.setdefault(content_suffix(path), []).append(path)
    names = [
        ", ".join(path.name for path in paths)
        if len(paths) <= 3
        else f"{paths[0].name} and {len(paths) - 1:,} more of its kind"
        for paths in kinds.values()
    ]
    return f"Files not used: {'; '.join(names)}."


def log_uncaptioned(photos: Sequence[str], captioned: int) -> None:
    if photos:
        logger.log(
            logging.WARNING if len(photos) > captioned else logging.INFO,
            "Photos not used, as they have no caption: %s%s.",
            ", ".join(photos[:3]),
            f" and {len(photos) - 3:,} more" if photos[3:] else "",
        )


def log_summary(tables: Sequence[Annotations], items: Sequence[Item]) -> None:
    """Logs the files and fields that were read, a caption of each, and the splits' origins."""
    for each in tables[:_SHOWN]:
        logger.info("Read %s", described(each))
    if tables[_SHOWN:]:
        logger.info("Read %d more tables.", len(tables) - _SHOWN)
    if unused := list({name: None for each in tables for name in each.reader.unused}):
        logger.info("Fields not used: %s.", listed(unused))
    origins = Counter(f"{item.split} from {item.split_origin}" for item in items if item.split)
    if shown := [f"{count:,} {origin}" for origin, count in origins.most_common(_SHOWN)]:
        logger.info("Splits: %s%s.", "; ".join(shown), "; ..." * (len(origins) > _SHOWN))


def described(annotations: Annotations) -> str:
    if annotations.table.path.is_dir():
        text = f"{_name(annotations)}: captions from {annotations.reader}."
    else:
        photos = " in ".join(label(name) for name in annotations.photo if name)
        text = f"{_name(annotations)}: photos from {photos}, captions from {annotations.reader}."
    if item := next((item for item in annotations.items if item.path), None):
        text += f"\n    {item.name!r:.80} shows {item.captions[0]!r:.120}"
    return text


def _could_as_well_be(unused: Annotations, used: Annotations, photos_read: int) -> bool:
    if standing(unused) == Standing.DOUBTFUL:
        return False
    if not unused.captions.is_named:  # Such as a list of every photo's camera and lens.
        return len(unused.paths) > 2 * photos_read
    reads_better = used.captions.sample.is_labels and unused.captions.are_sentences
    return reads_better or len(unused.paths) > photos_read


def _without_copies(tables: list[Annotations]) -> list[Annotations]:
    """An archive may lie beside its unpacked files, and a list of URLs beside its downloads."""

    def remoteness(table: Annotations) -> int:
        first = next((item for item in table.items if item.path), None)
        return 2 if first is None else int(bool(first.packed))

    def marks(table: Annotations, with_names: bool) -> list[tuple[str, str]]:
        return [(Path(i.name).stem if with_names else "", i.captions[0]) for i in table.items]

    levels = {each: remoteness(each) for each in tables}
    for level in sorted(set(levels.values()))[1:]:
        nearer = [each for each in levels if levels[each] < level]
        known = {mark for each in nearer for mark in marks(each, level == 1)}
        for each in [each for each in levels if levels[each] == level]:
            own = marks(each, level == 1)
            repeated = sum(mark in known for mark in own)
            # Some of a list's downloads fail, but an archive may have photos of its own.
            if own and repeated >= (len(own) if level == 1 else len(own) / 2):
                logger.info("Not read: %s, which repeats the captions of other files.", each.table)
                del levels[each]
    return list(levels)


def _is_labels(annotations: Annotations) -> bool:
    return not annotations.captions.is_named and not annotations.captions.sample.is_varied_sentences


def _has_result_fields(table: Table) -> bool:
    return set(table.fields) == _RESULT_FIELDS and not table.name and table.path.suffix == ".json"


def _remedy(first: Annotations, second: Annotations) -> str:
    if first.table.path != second.table.path and all(
        e.table.path.is_file() for e in (first, second)
    ):
        return "Give the file to use instead of the folder."
    names = [".".join(filter(None, [e.table.name, e.captions.fields[0]])) for e in (first, second)]
    return f"Choose with --caption-column {names[0]!r} or {names[1]!r}."


def _name(annotations: Annotations) -> str:
    table = annotations.table
    if EMBEDDED_FIELD in table.fields:
        return f"the metadata of the photos in {table.path}"
    if table.path.is_dir():
        return f"the file for each photo in {table.path}"
    return " with ".join([str(table), *(part.name for part in table.parts if part != table.path)])
