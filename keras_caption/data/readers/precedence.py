"""Which to read when several tables of a source describe the same photos."""

from __future__ import annotations

import logging
import re
from enum import IntEnum

from keras_caption.data.readers.annotations import Annotations
from keras_caption.data.readers.records import Table
from keras_caption.data.readers.summary import described
from keras_caption.errors import CaptionError

logger = logging.getLogger(__name__)

# The fields of `evaluate --results`.
_RESULT_FIELDS = {"image_id", "caption"}
_RESULT_FILE = re.compile(r"result|predict|preds|generated|output", re.IGNORECASE)
_ABOUT_RIGHTS = re.compile(r"readme|licen[cs]|credits|attribution", re.IGNORECASE)


class Standing(IntEnum):
    """How likely a table is to be what the user means. Lower is likelier.

    The first three call their captions so, and the fourth has only sentences to show. Labels,
    notes and what a model wrote are doubtful.
    """

    TABLE = 0
    SIDECARS = 1
    WORKBOOK = 2
    UNNAMED = 3
    DOUBTFUL = 4


def is_results_file(table: Table) -> bool:
    """Whether both its name and its fields say that a model wrote it, to be scored."""
    return _has_result_fields(table) and bool(_RESULT_FILE.search(table.path.stem))


def standing(annotations: Annotations) -> Standing:
    table = annotations.table
    if table.path.is_dir():
        return Standing.SIDECARS
    is_generated = _has_result_fields(table) or "confidence" in table.fields
    if is_generated or _ABOUT_RIGHTS.match(table.path.name):
        return Standing.DOUBTFUL
    if not annotations.captions.is_named:
        return Standing.UNNAMED if annotations.captions.reads_as_captions else Standing.DOUBTFUL
    # A text table beside a workbook was usually exported from it for us.
    return Standing.WORKBOOK if table.path.suffix.lower().startswith(".xls") else Standing.TABLE


def preferred(candidates: list[Annotations]) -> list[Annotations]:
    """Leaves out each table that describes a photo which a table of better standing has too."""
    standings = {each: standing(each) for each in candidates}
    readers: dict[str, Annotations] = {}
    passed_over = set()
    for each in sorted(candidates, key=standings.__getitem__):
        paths = [item.path for item in each.items if item.path]
        earlier = (readers[path] for path in paths if path in readers)
        better = next((other for other in earlier if standings[other] < standings[each]), None)
        if not better:
            readers |= dict.fromkeys(paths, each)
            continue
        would_be_lost = sum(path not in readers for path in paths)
        if standings[each] < Standing.DOUBTFUL and would_be_lost > len(readers):
            raise two_answers(better, each, "the same photos")
        logger.warning("Not read: %s, since %s has the same photos.", _name(each), _name(better))
        passed_over.add(each)
    return [each for each in candidates if each not in passed_over]


def two_answers(first: Annotations, second: Annotations, photos: str) -> CaptionError:
    if first.table.path == second.table.path or any(e.table.path.is_dir() for e in (first, second)):
        names = [
            ".".join(filter(None, [e.table.name, e.captions.fields[0]])) for e in (first, second)
        ]
        remedy = f"Choose with --caption-column {names[0]!r} or {names[1]!r}."
    else:
        remedy = "Give the file to use instead of the folder."
    return CaptionError(
        f"Both {_name(first)} and {_name(second)} have captions for {photos}. {remedy}"
        f"\n  {described(first)}\n  {described(second)}"
    )


def _has_result_fields(table: Table) -> bool:
    return set(table.fields) == _RESULT_FIELDS and not table.name and table.path.suffix == ".json"


def _name(annotations: Annotations) -> str:
    table = annotations.table
    return f"the file for each photo in {table}" if table.path.is_dir() else str(table)
