"""Rows of cells, from a text table or a sheet: finding the header and naming the cells."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keras_caption.data.readers.example import Options
from keras_caption.data.readers.names import (
    CaptionName,
    PhotoName,
    caption_name,
    column,
    photo_name,
    plain,
)
from keras_caption.data.readers.records import Cells, Record, merged
from keras_caption.data.readers.values import names_a_photo

ROWS_SAMPLED = 200

_LONGEST_HEADER_WORDS = 3
_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_LIST = re.compile(rf"\[\s*(?:(?:{_STRING})[\s,]*+)*+\]")

Row = list[str]


class Start(NamedTuple):
    """The header, if there is one, and the index of the first row of data."""

    header: Row
    first_row: int
    is_certain: bool


def find_start(rows: Sequence[Row], options: Options) -> Start:
    """Titles and notes may come before the header, and the header may be missing."""
    for index, row in enumerate(rows):
        if len(row) > 1 and any(map(names_a_photo, row)):
            if not any(is_known_header(later, options) for later in rows[index + 1 : index + 4]):
                has_header = index and len(trimmed(rows[index - 1])) > 1
                return Start(rows[index - 1] if has_header else [], index, True)
        elif is_known_header(row, options):
            return Start(row, index + 1, True)
    if _has_caption_header(rows[0], options, CaptionName.CAPTION):
        return Start(rows[0], 1, True)
    index = next((i for i, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    first, *below = rows[index : index + 4]
    if all(map(_may_be_a_header, first)) and _differs_from_data(first, below):
        return Start(first, index + 1, False)
    return Start([], index, False)


def is_known_header(row: Row, options: Options) -> bool:
    """Whether a row has both a photo's and a caption's header."""
    if options.image_column and not options.image_column.isdecimal():
        has_photo = plain(options.image_column) in map(plain, row)
    else:
        has_photo = any(photo_name(cell) < PhotoName.OTHER or cell == "scene" for cell in row)
    is_data = any(map(names_a_photo, row))
    return has_photo and not is_data and _has_caption_header(row, options, CaptionName.HINT)


def field_names(header: Row, width: int) -> list[str]:
    padded = header + [""] * (width - len(header))
    return [cell.strip() or column(number) for number, cell in enumerate(padded, 1)]


def as_records(rows: Iterable[tuple[str, Row]], fields: list[str]) -> list[Record]:
    repeats = len(set(fields)) < len(fields)

    def cells(row: Row) -> Cells:
        pairs = zip(fields, map(_values, row), strict=False)
        return merged({name: cell} for name, cell in pairs) if repeats else dict(pairs)

    return [Record(place, cells(row)) for place, row in rows]


def trimmed(row: Row) -> Row:
    """A row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def _has_caption_header(row: Row, options: Options, weakest: CaptionName) -> bool:
    if options.caption_column and plain(options.caption_column) in map(plain, row):
        return True
    names = filter(_may_be_a_header, row)
    return any(caption_name(name) <= weakest or plain(name) == "comment" for name in names)


def _may_be_a_header(cell: str) -> bool:
    return len(cell.split()) <= _LONGEST_HEADER_WORDS and not cell.strip().isdecimal()


def _differs_from_data(first: Row, below: Sequence[Row]) -> bool:
    """A header is shorter than the text under it, and does not start as `p1` does above `p2`."""
    if not below or re.sub(r"\d+", "#", first[0]) == re.sub(r"\d+", "#", below[0][0]):
        return not below
    return any(
        all(len(cell.split()) > len(name.split()) or cell.isdecimal() for cell in cells)
        for name, *cells in zip(first, *below, strict=False)
    )


def _values(cell: str) -> tuple[str | int, ...]:
    """pandas writes a list into one cell as `['a dog', 'a pup']`, and NumPy without the comma."""
    if "[" not in cell or not _LIST.fullmatch(cell.strip()):
        return (cell,)
    try:
        return tuple(map(_unescaped, re.findall(_STRING, cell)))
    except (ValueError, SyntaxError):
        return (cell,)


def _unescaped(literal: str) -> str:
    try:
        return json.loads(literal)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(literal)
