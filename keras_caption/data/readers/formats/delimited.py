"""Text tables: CSV and TSV from any spreadsheet or script."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from keras_caption.data.manifest import Skipped
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.formats import grid
from keras_caption.data.readers.formats.grid import Row, trimmed
from keras_caption.data.readers.records import NotAnnotations, Table, skipped_at
from keras_caption.data.readers.values import names_a_photo
from keras_caption.errors import CaptionError

_SEPARATORS = "\t|;,"
_CHARACTERS_SAMPLED = 10**6
_NUMBER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(\S.*)")
_QUOTE_ADVICE = 'Put the whole cell in quotes and double those inside it: "a ""big"" dog".'


class _Misquoted(Exception):
    """Holds the line and the problem."""


@dataclass(frozen=True)
class Layout:
    """How a table is written. It is certain if a header or photos' names bear it out."""

    separator: str
    padded: bool
    header: Row
    first_line: int
    sample: list[Row]
    is_certain: bool

    @property
    def is_more_than_two_columns(self) -> bool:
        """Whether it has a header or a third column, which a token file has not."""
        has_third = all(any(map(str.strip, row[2:])) for row in self.sample)
        return self.is_certain and (bool(self.header) or (self.separator == "\t" and has_third))


def find_layout(text: str, options: Options) -> Layout | None:
    """The separator that gives a known header, or else the most cells that name a photo."""
    head = text[:_CHARACTERS_SAMPLED]
    layouts = [layout for each in _SEPARATORS if (layout := _layout(head, each, options))]

    def evidence(layout: Layout) -> tuple[bool, int, bool, bool]:
        named = sum(len(row) > 1 and any(map(names_a_photo, row)) for row in layout.sample)
        is_known = grid.is_known_header(layout.header, options)
        # A single column comes from a spreadsheet that quotes commas.
        is_likely = len(layout.header) > 1 or (len(layout.header) == 1 and layout.separator == ",")
        return is_known, named, layout.is_certain, is_likely

    return max(layouts, key=evidence, default=None)


def read_delimited(text: str, layout: Layout, path: Path) -> Table:
    header = trimmed(layout.header)
    rows = _data_rows(text, layout, path)
    rows = [(line, row) for line, row in rows if row[:1] != header[:1] or trimmed(row) != header]
    width, overflow = len(header) or 2, None
    for index, (line, row) in enumerate(rows):
        if len(row) > width and _overflows(row, width, layout):
            problem = f"line {line}: the row has {len(trimmed(row))} cells instead of {width}"
            overflow = overflow or f"{problem}. Put quotes around a text with {layout.separator!r}"
            glue = layout.separator + " " * layout.padded
            row[width - 1 :] = [glue.join(trimmed(row)[width - 1 :])]
        elif len(row) == len(header) - 1 and index:
            _restore_separator(row, rows[index - 1][1])
    wider = (len(trimmed(row)) for _, row in rows if len(row) > len(header))
    fields = grid.field_names(header, max(wider, default=0))
    records = grid.as_records(((f"line {line}", row) for line, row in rows), fields)
    skipped = list(_rows_above(text, layout, path))
    return Table(path, records, fields=fields, skipped=skipped, overflow=overflow)


def _layout(head: str, separator: str, options: Options) -> Layout | None:
    rows = list(itertools.islice(_rows(head, separator, padded=True), grid.ROWS_SAMPLED))
    if not rows:
        return None
    header, start, is_certain = grid.find_start([row for _, row in rows], options)
    sample = [row for _, row in rows[start:]]
    if not is_certain and not (sample and all(len(row) > 1 for row in sample)):
        return None
    first_line = rows[start][0] if sample else rows[-1][0] + 1
    return Layout(separator, f'{separator} "' in head, header, first_line, sample, is_certain)


def _overflows(row: Row, width: int, layout: Layout) -> bool:
    """A comma in an unquoted caption spills into cells that have no header."""
    if not (extra := trimmed(row)[width:]):
        return False
    if layout.header and len(row) > len(layout.header):
        return True
    # Prose has a space after its commas, and a table has none.
    starts = [cell.startswith(" ") for cell in (row[width - 1], *extra)]
    return layout.separator in ",;" and not starts[0] and all(starts[1:])


def _restore_separator(row: Row, above: Row) -> None:
    """Flickr30k's results.csv has a row that lost the separator after its caption's number."""
    is_numbers = 1 < len(row) < len(above) and above[len(row) - 1].strip().isdecimal()
    if is_numbers and (match := _NUMBER_AND_CAPTION.fullmatch(row[-1])):
        row[-1:] = match.groups()


def _rows(
    text: str, separator: str, padded: bool, strict: bool = False, quoted: bool = True
) -> Iterator[tuple[int, Row]]:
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
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise _Misquoted(line, str(error)) from None


def _rows_above(text: str, layout: Layout, path: Path) -> Iterator[Skipped]:
    """A first row that lost its separator must not pass for a title."""
    for number, line in enumerate(itertools.islice(io.StringIO(text), layout.first_line - 1), 1):
        if any(map(names_a_photo, line.split()[:1])):
            reason = f"Expected {layout.separator!r} after the image's name."
            yield skipped_at(path, f"line {number}", reason)


def _data_rows(text: str, layout: Layout, path: Path) -> list[tuple[int, Row]]:
    # Blanking what precedes the data keeps the line numbers, and a title's quotes out.
    *above, data = text.split("\n", layout.first_line - 1)
    text = "\n" * len(above) + data if len(above) == layout.first_line - 1 else ""
    # Tab and pipe tables are often written with no quoting, so their quotes may be just text.
    for quoted in (True, False) if layout.separator in "\t|" else (True,):
        try:
            return _checked_rows(text, layout, quoted)
        except _Misquoted as error:
            line, problem = error.args
    refusal = CaptionError if layout.is_certain else NotAnnotations
    raise refusal(
        f"{path}, line {line}: a quote is out of place or a cell is far too long ({problem}). "
        + _QUOTE_ADVICE
    )


def _checked_rows(text: str, layout: Layout, quoted: bool) -> list[tuple[int, Row]]:
    rows = list(_rows(text, layout.separator, layout.padded, strict=True, quoted=quoted))
    for line, row in (each for each in rows if quoted and "\n" in "".join(each[1])):
        for inner in (each for cell in row for each in cell.split("\n")[1:]):
            cells = inner.split(layout.separator)
            has_id = layout.separator == "\t" and cells[0].isdecimal() and row[0].isdecimal()
            if len(cells) > 1 and (has_id or any(map(names_a_photo, cells))):
                raise _Misquoted(line, "it takes in the next row")
    return rows
