"""Text tables: CSV and TSV from any spreadsheet or script, and files of one record a line."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from keras_caption.errors import CaptionError
from keras_caption.images.photos import IMAGE_SUFFIXES
from keras_caption.readers.conventions import (
    KEY,
    VALUE,
    CaptionName,
    PhotoName,
    caption_name,
    column,
    names_a_photo,
    photo_name,
    plain,
    values_in,
    writer_of,
)
from keras_caption.readers.schema import (
    Cells,
    NotAnnotations,
    Options,
    Record,
    Table,
    merged,
    skipped_at,
)
from keras_caption.storage.manifest import Skipped

ROWS_SAMPLED = 200

Row = list[str]

_LONGEST_HEADER_WORDS = 3
_SEPARATORS = "\t|;,"
_CHARACTERS_SAMPLED = 10**6
_NUMBER_AND_CAPTION = re.compile(r"\s*(\d+)\s+(\S.*)")
_QUOTE_ADVICE = 'Put the whole cell in quotes and double those inside it: "a ""big"" dog".'


_SUFFIX = f"(?i:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
_NUMBER = r"(?:#(?P<language>[A-Za-z-]{2,8}))?#\d+"
# In `a.jpg,Player #7 runs` the number belongs to the caption. Editors turn the tab into spaces,
# and spreadsheets into their own separator.
_NUMBERED = re.compile(
    rf'"?(?=[^\t"#]{{0,1000}}\.)(?P<name>(?:(?!{_SUFFIX}[\s,;|])[^\t"]){{1,1000}}?(?<!\s))'
    rf'{_NUMBER}"?(?:\s*[,;|]|\s|$)(?P<text>.*)'
)
_NAMED = re.compile(rf"(?P<name>[^\t]{{1,1000}}?{_SUFFIX})(?::| [-–=]>?)?\s+(?P<text>.*)")
_IDENTIFIED = re.compile(rf"(?=[\w-]{{0,200}}\d)(?P<name>[\w-]+)(?:{_NUMBER})?\s(?P<text>[^\t]*)$")
_ONLY_A_NAME = re.compile(rf"(?P<name>[^\s,;|]+|[^\t,;|]+{_SUFFIX})$")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"[,;]*')
_LINES_SAMPLED = 50
_MOST_QUOTED_LINES = 100
_LINE_CHARACTERS_SAMPLED = 10**5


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
    if _has_caption_header(rows[0], options, _is_plainly_captions):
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
    return has_photo and not is_data and _has_caption_header(row, options, _may_be_captions)


def field_names(header: Row, width: int) -> list[str]:
    padded = header + [""] * (width - len(header))
    return [cell.strip() or column(number) for number, cell in enumerate(padded, 1)]


def as_records(rows: Iterable[tuple[str, Row]], fields: list[str]) -> list[Record]:
    repeats = len(set(fields)) < len(fields)

    def cells(row: Row) -> Cells:
        pairs = zip(fields, map(values_in, row), strict=False)
        return merged({name: cell} for name, cell in pairs) if repeats else dict(pairs)

    return [Record(place, cells(row)) for place, row in rows]


def trimmed(row: Row) -> Row:
    """A row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def _has_caption_header(row: Row, options: Options, test: Callable[[str], bool]) -> bool:
    if options.caption_column and plain(options.caption_column) in map(plain, row):
        return True
    return any(map(test, filter(_may_be_a_header, row)))


def _is_plainly_captions(header: str) -> bool:
    return caption_name(header) == CaptionName.CAPTION or plain(header) == "comment"


def _may_be_captions(header: str) -> bool:
    is_hint = caption_name(header) <= CaptionName.HINT or bool(writer_of(header))
    return is_hint or _is_plainly_captions(header)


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


def sniff(text: str, options: Options | None = None) -> Layout | None:
    """The separator that gives a known header, or else the most cells that name a photo."""
    head, options = text[:_CHARACTERS_SAMPLED], options or Options()
    layouts = [layout for each in _SEPARATORS if (layout := _layout(head, each, options))]

    def evidence(layout: Layout) -> tuple[bool, int, bool, bool]:
        named = sum(len(row) > 1 and any(map(names_a_photo, row)) for row in layout.sample)
        is_known = is_known_header(layout.header, options)
        # A single column comes from a spreadsheet that quotes commas.
        is_likely = len(layout.header) > 1 or (len(layout.header) == 1 and layout.separator == ",")
        return is_known, named, layout.is_certain, is_likely

    return max(layouts, key=evidence, default=None)


def read_delimited(text: str, layout: Layout, path: Path) -> Table:
    header = trimmed(layout.header)
    rows = _data_rows(text, layout, path)
    rows = [(line, row) for line, row in rows if row[:1] != header[:1] or trimmed(row) != header]
    width, overflow = len(header) or 2, None
    has_more_columns = _has_columns_beyond(width, layout)
    for index, (line, row) in enumerate(rows):
        if len(row) > width and not has_more_columns and _overflows(row, width, layout):
            problem = f"line {line}: the row has {len(trimmed(row))} cells instead of {width}"
            overflow = overflow or f"{problem}. Put quotes around a text with {layout.separator!r}"
            glue = layout.separator + " " * layout.padded
            row[width - 1 :] = [glue.join(trimmed(row)[width - 1 :])]
        elif len(row) == len(header) - 1 and index:
            _restore_separator(row, rows[index - 1][1])
    wider = (len(trimmed(row)) for _, row in rows if len(row) > len(header))
    fields = field_names(header, max(wider, default=0))
    records = as_records(((f"line {line}", row) for line, row in rows), fields)
    skipped = list(_rows_above(text, layout, path))
    return Table(path, records, fields=fields, skipped=skipped, overflow=overflow)


def _layout(head: str, separator: str, options: Options) -> Layout | None:
    rows = list(itertools.islice(_rows(head, separator, padded=True), ROWS_SAMPLED))
    if not rows:
        return None
    header, start, is_certain = find_start([row for _, row in rows], options)
    sample = [row for _, row in rows[start:]]
    if not is_certain and not (sample and all(len(row) > 1 for row in sample)):
        return None
    first_line = rows[start][0] if sample else rows[-1][0] + 1
    if not (padded := f'{separator} "' in head):  # Then a cell's leading space is evidence.
        unpadded = dict(itertools.islice(_rows(head, separator, padded), ROWS_SAMPLED))
        sample = [unpadded.get(line, row) for line, row in rows[start:]]
    return Layout(separator, padded, header, first_line, sample, is_certain)


def _has_columns_beyond(width: int, layout: Layout) -> bool:
    """Whether rows go on with whole phrases, as they would not after a comma in a sentence."""
    tails = [tail for row in layout.sample if len(tail := trimmed(row)[width - 1 :]) > 1]
    cells = [cell for tail in tails for cell in tail if cell]
    if 2 * sum(" " in cell for cell in cells) <= len(cells) or any(c[0] == " " for c in cells):
        return False
    is_regular = len(tails) == len(layout.sample) or layout.separator not in ",;"
    return is_regular or all(tail[-1][0].isupper() for tail in tails)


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


@dataclass(frozen=True)
class LineForm:
    """A way to write a line. The first pattern identifies it; the others are accepted too."""

    patterns: tuple[re.Pattern[str], ...]
    name_field: str

    def fits(self, text: str) -> bool:
        lines = self._lines(text.lstrip()[:_LINE_CHARACTERS_SAMPLED])
        sample = list(itertools.islice((line for _, line in lines if line), _LINES_SAMPLED))
        return 2 * sum(bool(self.patterns[0].match(line)) for line in sample) >= len(sample)

    def read(self, text: str, path: Path) -> Table:
        records, skipped = [], []
        for number, line in self._lines(text):
            if match := next(filter(None, (each.match(line) for each in self.patterns)), None):
                records.append(Record(f"line {number}", self._cells(match.groupdict())))
            elif line.strip(" \t,;|"):
                reason = f"Expected an image's name and a caption: {line!r:.80}"
                skipped.append(skipped_at(path, f"line {number}", reason))
        return Table(path, records, skipped=skipped)

    def _lines(self, text: str) -> Iterator[tuple[int, str]]:
        return _whole_lines(text, self.patterns[0].match)

    def _cells(self, parts: dict[str, str]) -> Cells:
        cells: Cells = {self.name_field: (parts["name"],)}
        if "text" in parts:
            language = parts.get("language")
            cells[f"caption.{language}" if language else VALUE] = values_in(
                _unquoted(parts["text"])
            )
        return cells


NUMBERED = LineForm((_NUMBERED, _NAMED), "image")
NAMED = LineForm((_NAMED,), "image")
IDENTIFIED = LineForm((_IDENTIFIED,), KEY)
NAMES = LineForm((_ONLY_A_NAME,), KEY)


def plain_lines(text: str, path: Path, quoted: bool) -> Table:
    """Each line as one caption. A spreadsheet has `quoted` those with a comma."""
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    texts = (
        ((n, _unquoted(line)) for n, line in _whole_lines(text, _QUOTED.match)) if quoted else lines
    )
    records = [Record(f"line {n}", {"caption": (line,)}) for n, line in texts if line]
    return Table(path, records)


def _whole_lines(text: str, starts_a_record: Callable[[str], object]) -> Iterator[tuple[int, str]]:
    """Numbered lines, of which a quoted caption takes in those up to its closing quote."""
    lines, start = [line.strip() for line in text.split("\n")], 0
    while start < len(lines):
        end = start + 1
        if lines[start].count('"') % 2:
            for index, line in enumerate(lines[end : end + _MOST_QUOTED_LINES], end):
                if starts_a_record(line):
                    break
                if line.count('"') % 2:
                    end = index + 1
                    break
        yield start + 1, " ".join(lines[start:end])
        start = end


def _unquoted(caption: str) -> str:
    caption = caption.strip()
    match = _QUOTED.fullmatch(caption)
    return match[1].replace('""', '"') if match else caption
