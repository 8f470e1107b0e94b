"""The text of a caption table: CSV or TSV as any spreadsheet saves it, or JSON Lines."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from keras_caption.data.readers.values import unguarded

COLUMNS = ("image", "caption", "confidence")

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 20
# A spreadsheet would run these as formulas, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@]")


class Row(NamedTuple):
    image: str
    caption: str
    confidence: float | None


class BadLine(Exception):
    """Holds the line's number, and its problem with the remedy."""


@dataclass(frozen=True)
class Spreadsheet:
    """`columns` may be in any order, among the user's own. Rows begin after `header_line`."""

    separator: str
    columns: Sequence[str] = COLUMNS
    header_line: int = 1

    encoding = "utf-8-sig"  # Without the byte-order mark, Excel misreads accents.

    @classmethod
    def found_in(cls, text: str) -> Spreadsheet | None:
        for number, line in enumerate(itertools.islice(io.StringIO(text), _LINES_ABOVE_HEADER), 1):
            for separator in _SEPARATORS:
                columns = [cell.strip(' \t\n"').casefold() for cell in line.split(separator)]
                if {"image", "caption"} <= set(columns):
                    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                    return cls(separator, [cell.strip().casefold() for cell in cells], number)
        return None

    def header(self) -> str:
        return self.separator.join(self.columns) + "\n"

    def line(self, row: Row) -> str:
        cells = {
            "image": _guarded(row.image),
            "caption": _guarded(row.caption),
            "confidence": row.confidence,
        }
        line = io.StringIO()
        writer = csv.writer(line, delimiter=self.separator, lineterminator="\n")
        writer.writerow(cells.get(column) for column in self.columns)
        return line.getvalue()

    def rows(self, text: str) -> Iterator[Row]:
        lines = itertools.islice(io.StringIO(text), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        number = self.header_line + 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells[len(self.columns) :]):
                    raise csv.Error("it has more cells than the header")
                named = dict(zip(self.columns, cells, strict=False))
                image, caption = (unguarded(named.get(column, "")) for column in COLUMNS[:2])
                yield Row(image, caption, _confidence(named.get("confidence")))
                number = self.header_line + reader.line_num + 1
        except csv.Error as error:
            advice = 'Put the whole caption in quotes, and double those inside: "a ""big"" dog"'
            raise BadLine(number, f"the row cannot be read ({error}). {advice}.") from None

    def is_whole(self, line: str) -> bool:
        return len(next(csv.reader([line], delimiter=self.separator))) >= len(self.columns)


class JsonLines:
    encoding = "utf-8"

    @classmethod
    def found_in(cls, text: str) -> JsonLines | None:
        first, line_end, _ = text.lstrip().partition("\n")
        is_cut_off = first and not line_end and not cls().is_whole(first)
        return cls() if is_cut_off or _record(first) else None

    def header(self) -> str:
        return ""

    def line(self, row: Row) -> str:
        return json.dumps(row._asdict(), ensure_ascii=False) + "\n"

    def rows(self, text: str) -> Iterator[Row]:
        for number, line in enumerate(io.StringIO(text), 1):
            if row := _record(line):
                yield row
            elif line.strip():
                example = '{"image": "dog.jpg", "caption": "A dog."}'
                raise BadLine(number, f"it must look like {example}. Correct it or delete it.")

    def is_whole(self, line: str) -> bool:
        start = '{"image": "'
        return not start.startswith(line[: len(start)]) or line.rstrip().endswith("}")


def _record(line: str) -> Row | None:
    try:
        record = json.loads(line)
        image, caption = record["image"], record["caption"] or ""
    except (ValueError, RecursionError, KeyError, TypeError):
        return None
    if isinstance(image, str) and isinstance(caption, str):
        return Row(image, caption, _confidence(record.get("confidence")))
    return None


def _confidence(cell: Any) -> float | None:
    """A cell in which the user wrote something else has no confidence."""
    try:
        number = float(str(cell).replace(",", "."))
    except ValueError:
        return None
    return number if 0 <= number <= 1 else None


def _guarded(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell
