"""Tables: CSV and TSV from any spreadsheet, Kaggle's files and `metadata.csv`."""

from __future__ import annotations

import ast
import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from keras_caption.data.readers.annotations import Annotations
from keras_caption.data.readers.columns import (
    Columns,
    choose_columns,
    is_known_header,
    names_an_image,
    without_number,
)
from keras_caption.data.readers.example import Options
from keras_caption.errors import CaptionError

_SEPARATORS = "\t|;,"
_ROWS_SAMPLED = 200
_CHARACTERS_SAMPLED = 10**6
_NUMBER_AND_CAPTION = re.compile(r"\s*\d+\s+(\S.*)")
_QUOTE_ADVICE = 'Put the whole cell in quotes and double those inside it: "a ""big"" dog".'


class _Misquoted(Exception):
    """Holds the line and the problem."""


@dataclass(frozen=True)
class Layout:
    """How a table is written. Rows of data begin at `first_line`."""

    separator: str
    padded: bool
    header: list[str]
    first_line: int
    sample: list[list[str]]


def find_layout(text: str, options: Options) -> Layout | None:
    """The separator that gives a known header, or else the most cells that name an image."""
    head = text[:_CHARACTERS_SAMPLED]
    layouts = [layout for each in _SEPARATORS if (layout := _layout(head, each, options))]

    def evidence(layout: Layout) -> tuple[bool, int]:
        rows = [row for row in layout.sample if len(row) > 1 and any(map(names_an_image, row))]
        return is_known_header(layout.header, options), len(rows)

    return max(layouts, key=evidence, default=None)


def read_table(text: str, layout: Layout, into: Annotations, options: Options) -> None:
    width = len(_trimmed(layout.header))
    # Where a comma in an unquoted caption spills into cells that have no header.
    spills = bool(width) and len(layout.header) == width
    sample = [row[:width] for row in layout.sample] if spills else layout.sample
    columns = choose_columns(layout.header, sample, options, into.path)
    _list_rows_above(text, layout, into)
    for line, row in _data_rows(text, layout, into.path):
        if _trimmed(row) == _trimmed(layout.header):
            continue
        if spills and len(_trimmed(row)) > width:
            row = _rejoined(_trimmed(row), layout, columns, f"{into.path}, line {line}")
        _add_row(row, f"line {line}", columns, into)


def _layout(head: str, separator: str, options: Options) -> Layout | None:
    rows = list(itertools.islice(_rows(head, separator, padded=True), _ROWS_SAMPLED))
    if not any(len(row) > 1 for _, row in rows):
        return None
    start = _first_data_row([row for _, row in rows], options)
    if start is None:
        return None
    header = rows[start - 1][1] if start and len(_trimmed(rows[start - 1][1])) > 1 else []
    first_line = rows[start][0] if start < len(rows) else rows[-1][0] + 1
    padded = f'{separator} "' in head
    return Layout(separator, padded, header, first_line, [row for _, row in rows[start:]])


def _first_data_row(rows: list[list[str]], options: Options) -> int | None:
    """Titles and notes may come before the header, and the header may be missing."""
    for index, row in enumerate(rows):
        if len(row) > 1 and any(map(names_an_image, row)):
            named_later = any(is_known_header(r, options) for r in rows[index + 1 : index + 4])
            if not named_later:
                return index
        elif is_known_header(row, options):
            return index + 1
    return None


def _rows(
    text: str, separator: str, padded: bool, strict: bool = False, quoted: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not blank, each with the line on which it starts."""
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        skipinitialspace=padded,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise _Misquoted(line, str(error)) from None


def _list_rows_above(text: str, layout: Layout, into: Annotations) -> None:
    """A first row that lost its separator must not pass for a title."""
    for number, line in enumerate(itertools.islice(io.StringIO(text), layout.first_line - 1), 1):
        if any(map(names_an_image, line.split()[:1])):
            into.skip(f"line {number}", f"Expected {layout.separator!r} after the image's name.")


def _data_rows(text: str, layout: Layout, path: Path) -> list[tuple[int, list[str]]]:
    # Blanking what precedes the data keeps the line numbers, and a title's quotes out.
    *above, data = text.split("\n", layout.first_line - 1)
    text = "\n" * len(above) + data if len(above) == layout.first_line - 1 else ""
    # Tab and pipe tables are often written with no quoting, so their quotes may be just text.
    for quoted in (True, False) if layout.separator in "\t|" else (True,):
        try:
            return _checked_rows(text, layout, quoted)
        except _Misquoted as error:
            line, problem = error.args
    raise CaptionError(
        f"{path}, line {line}: a quote is out of place or a cell is far too long ({problem}). "
        + _QUOTE_ADVICE
    )


def _checked_rows(text: str, layout: Layout, quoted: bool) -> list[tuple[int, list[str]]]:
    rows = list(_rows(text, layout.separator, layout.padded, strict=True, quoted=quoted))
    for line, row in rows:
        inner_lines = (inner for cell in row for inner in cell.split("\n")[1:])
        for inner in inner_lines:
            cells = inner.split(layout.separator)
            if len(cells) > 1 and any(map(names_an_image, cells)):
                raise _Misquoted(line, "it takes in the next row")
    return rows


def _rejoined(row: list[str], layout: Layout, columns: Columns, place: str) -> list[str]:
    last = len(layout.header) - 1
    if columns.captions != (last,):
        raise CaptionError(
            f"{place}: the row has {len(row)} cells and the header {last + 1}. "
            f"Put quotes around a caption that contains {layout.separator!r}."
        )
    return [*row[:last], (layout.separator + " " * layout.padded).join(row[last:])]


def _add_row(row: list[str], place: str, columns: Columns, into: Annotations) -> None:
    def cell(index: int | None) -> str:
        return row[index] if index is not None and index < len(row) else ""

    captions = [caption for index in columns.captions for caption in _unpacked(cell(index))]
    # Flickr30k's results.csv has a row that lost the separator after its caption's number.
    is_short = columns.captions == (len(row),) and columns.image != len(row) - 1
    if is_short and (match := _NUMBER_AND_CAPTION.fullmatch(row[-1])):
        captions = [match[1]]
    into.add(place, without_number(cell(columns.image)), captions, cell(columns.split))


def _unpacked(cell: str) -> list[str]:
    """pandas writes a list of captions into one cell as `['a dog', 'a puppy']`."""
    if cell.lstrip().startswith(("['", '["')):
        try:
            captions = ast.literal_eval(cell.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return [cell]
        if all(isinstance(caption, str) for caption in captions):
            return list(captions)
    return [cell]


def _trimmed(row: list[str]) -> list[str]:
    """A row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]
