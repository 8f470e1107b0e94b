"""The text of a caption table: CSV or TSV as any spreadsheet saves it, or JSON Lines."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from keras_caption.readers.conventions import unguarded

# A row, by column. The user's own columns are in it too.
Record = dict[Any, Any]

COLUMNS = ("image", "caption", "confidence", "keywords", "written_by", "stamp")
# In `written_by`, for a last line that is either the user's or the start of one of ours.
CUT_OFF = "cut off?"

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_TEXT_COLUMNS = ("image", "caption", "keywords")
# A spreadsheet would run these as formulas, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@]")


class BadLine(Exception):
    """Holds the line's number, and its problem with the remedy."""


class Spreadsheet:
    """Our columns may be in any order, among the user's own. `head` ends with the header's line."""

    encoding = "utf-8-sig"  # Without the byte-order mark, Excel misreads accents.

    def __init__(self, separator: str, head: str = "", titles: Iterable[str] = ()):
        self.head = head
        self._separator = separator
        self._columns: list[str | int] = []
        for place, name in enumerate(title.strip().casefold() for title in titles):
            self._columns.append(name if name in COLUMNS and name not in self._columns else place)

    @classmethod
    def found_in(cls, text: str) -> Spreadsheet | None:
        head = ""
        for line in itertools.islice(io.StringIO(text), _LINES_ABOVE_HEADER):
            head += line.removesuffix("\n") + "\n"
            for separator in _SEPARATORS:
                titles = {cell.strip(' \t\n"').casefold() for cell in line.split(separator)}
                if {"image", "caption"} <= titles:
                    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                    return cls(separator, head, cells)
        return None

    def add_columns(self, names: Iterable[str]) -> bool:
        """Whether any was missing."""
        missing = [name for name in names if name not in self._columns]
        self._columns += missing
        self.head = self._separator.join(filter(None, [self.head[:-1], *missing])) + "\n"
        return bool(missing)

    def line(self, record: Record) -> str:
        cells = {**record, "keywords": ", ".join(record.get("keywords") or ())}
        cells |= {name: _guarded(cells.get(name, "")) for name in _TEXT_COLUMNS}
        line = io.StringIO()
        writer = csv.writer(line, delimiter=self._separator, lineterminator="\n")
        writer.writerow(map(cells.get, self._columns))
        return line.getvalue()

    def records(self, text: str) -> Iterator[Record]:
        lines = io.StringIO(text).readlines()
        done = self.head.count("\n")
        rows = iter(lines[done:])
        while done < len(lines):
            is_unfinished = done == len(lines) - 1 and not text.endswith("\n")
            reader = csv.reader(
                rows, delimiter=self._separator, skipinitialspace=True, strict=not is_unfinished
            )
            try:
                cells = next(reader)
                if any(cell.strip() for cell in cells[len(self._columns) :]):
                    raise csv.Error("it has more cells than the header")
            except csv.Error as error:
                advice = 'Put the whole caption in quotes, and double those inside: "a ""big"" dog"'
                raise BadLine(done + 1, f"the row cannot be read ({error}). {advice}.") from None
            done += reader.line_num
            record: Record = dict(zip(self._columns, cells, strict=False))
            record |= {name: unguarded(record.get(name, "")) for name in _TEXT_COLUMNS}
            record["keywords"] = _words(record["keywords"])
            if is_unfinished and len(cells) < len(self._columns) and not record.get("stamp"):
                yield from [record | {"written_by": CUT_OFF}] if record["caption"] else []
            elif cells:
                yield record


class JsonLines:
    encoding = "utf-8"
    head = ""

    @classmethod
    def found_in(cls, text: str) -> JsonLines | None:
        first = next(iter(io.StringIO(text.lstrip())), "")
        return cls() if first and (_record(first) or _is_cut_off(first)) else None

    def add_columns(self, names: Iterable[str]) -> bool:
        return False

    def line(self, record: Record) -> str:
        return json.dumps(record, ensure_ascii=False) + "\n"

    def records(self, text: str) -> Iterator[Record]:
        for number, line in enumerate(io.StringIO(text), 1):
            if record := _record(line):
                yield record
            elif line.strip() and not _is_cut_off(line):
                example = '{"image": "dog.jpg", "caption": "A dog."}'
                raise BadLine(number, f"it must look like {example}. Correct it or delete it.")


def _record(line: str) -> Record | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    match record:
        case {"image": str(), "caption": str() | None, **others}:
            if isinstance(keywords := others.get("keywords") or [], str):
                return record | {"keywords": _words(keywords)}
            return record if isinstance(keywords, list) else None
    return None


def _is_cut_off(line: str) -> bool:
    start = '{"image": "'
    is_unfinished = not line.endswith("\n") and not line.rstrip().endswith("}")
    return is_unfinished and start.startswith(line[: len(start)])


def _words(cell: str) -> list[str]:
    return [word.strip() for word in cell.split(",") if word.strip()]


def _guarded(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell
