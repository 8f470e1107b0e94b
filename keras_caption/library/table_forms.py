"""The text of a caption table: CSV or TSV as any spreadsheet saves it, or JSON Lines."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from keras_caption.readers.conventions import unguarded
from keras_caption.readers.delimited import sniff

COLUMNS = ("image", "caption", "confidence", "keywords", "written_by", "stamp")

_TEXT_COLUMNS = ("image", "caption", "keywords")
# A spreadsheet would run these as formulas, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@]")


@dataclass(slots=True)
class Row:
    cells: dict[Any, Any]  # by column. The user's own are in it too.
    line: str = ""  # as it is in the file, until a cell changes
    may_be_cut_off: bool = False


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

    @property
    def has_keywords(self) -> bool:
        return "keywords" in self._columns

    @classmethod
    def found_in(cls, text: str) -> Spreadsheet | None:
        if not (layout := sniff(text)):
            return None
        head = text.split("\n", layout.first_line - 1)[: layout.first_line - 1]
        while head and not re.search(r"\w", head[-1]):  # empty rows below the header
            head.pop()
        form = cls(layout.separator, "\n".join(head) + "\n", layout.header)
        return form if {"image", "caption"} <= set(form._columns) else None

    def add_columns(self, names: Iterable[str]) -> bool:
        """Whether any was missing."""
        missing = [name for name in names if name not in self._columns]
        self._columns += missing
        self.head = self._separator.join(filter(None, [self.head[:-1], *missing])) + "\n"
        return bool(missing)

    def line(self, cells: dict[Any, Any]) -> str:
        cells = {**cells, "keywords": _cell(cells.get("keywords") or ())}
        cells |= {name: _guarded(cells.get(name, "")) for name in _TEXT_COLUMNS}
        line = io.StringIO()
        writer = csv.writer(line, delimiter=self._separator, lineterminator="\n")
        writer.writerow(map(cells.get, self._columns))
        return line.getvalue()

    def rows(self, text: str, lines_above: int) -> Iterator[Row]:
        lines = io.StringIO(text).readlines()
        last = lines.pop() if lines and not text.endswith("\n") else ""
        reader = csv.reader(
            [*lines, last], delimiter=self._separator, skipinitialspace=True, strict=True
        )
        done = 0
        try:
            while done < len(lines):
                cells = next(reader)
                line = (
                    "".join(lines[done : reader.line_num]) if reader.line_num <= len(lines) else ""
                )
                yield Row(self._cells(cells), line)
                done = reader.line_num
            if last and done == len(lines):  # A person left out its line end, or a crash did.
                cells = next(csv.reader([last], delimiter=self._separator, skipinitialspace=True))
                row = Row(self._cells(cells), "", len(cells) < len(self._columns))
                yield from [row] if row.cells["caption"] or not row.may_be_cut_off else []
        except csv.Error as error:
            advice = 'Put the whole caption in quotes, and double those inside: "a ""big"" dog"'
            problem = f"the row cannot be read ({error}). {advice}."
            raise BadLine(lines_above + done + 1, problem) from None

    def _cells(self, values: list[str]) -> dict[Any, Any]:
        if any(value.strip() for value in values[len(self._columns) :]):
            raise csv.Error("it has more cells than the header")
        cells: dict[Any, Any] = dict(zip(self._columns, values, strict=False))
        cells["image"], cells["caption"] = (unguarded(cells.get(n, "")) for n in COLUMNS[:2])
        if "keywords" in cells:
            cells["keywords"] = _words(unguarded(cells["keywords"]))
        if "stamp" in self._columns:
            cells.setdefault("stamp", "")
        return cells


class JsonLines:
    encoding = "utf-8"
    head = ""
    has_keywords = False

    @classmethod
    def found_in(cls, text: str) -> JsonLines | None:
        first = next(iter(io.StringIO(text.lstrip())), "")
        return cls() if first and (_cells(first) or _is_cut_off(first)) else None

    def add_columns(self, names: Iterable[str]) -> bool:
        return False

    def line(self, cells: dict[Any, Any]) -> str:
        return json.dumps(cells, ensure_ascii=False) + "\n"

    def rows(self, text: str, lines_above: int) -> Iterator[Row]:
        for number, line in enumerate(io.StringIO(text), lines_above + 1):
            if cells := _cells(line):
                self.has_keywords |= "keywords" in cells
                yield Row(cells, line if line.endswith("\n") else "")
            elif line.strip() and not _is_cut_off(line):
                example = '{"image": "dog.jpg", "caption": "A dog."}'
                raise BadLine(number, f"it must look like {example}. Correct it or delete it.")


def _cells(line: str) -> dict[Any, Any] | None:
    try:
        cells = json.loads(line)
    except (ValueError, RecursionError):
        return None
    match cells:
        case {"image": str(), "caption": str() | None, **others}:
            if isinstance(keywords := others.get("keywords") or [], str):
                return cells | {"keywords": _words(keywords)}
            return cells if isinstance(keywords, list) else None
    return None


def _is_cut_off(line: str) -> bool:
    start = '{"image": "'
    is_unfinished = not line.endswith("\n") and not line.rstrip().endswith("}")
    return is_unfinished and start.startswith(line[: len(start)])


def _words(cell: str) -> list[str]:
    """Commas part keywords. One that holds a comma is in quotes."""
    words = next(csv.reader([cell.replace("\n", ",")], skipinitialspace=True), [])
    return list(filter(None, map(str.strip, words)))


def _cell(words: Iterable[str]) -> str:
    quoted = ('"{}"'.format(w.replace('"', '""')) if "," in w or w[:1] == '"' else w for w in words)
    return ", ".join(quoted)


def _guarded(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell
