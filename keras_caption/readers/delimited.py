"""Text tables: CSV and TSV from any spreadsheet or script, and files of one record a line."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from keras_caption.errors import CaptionError
from keras_caption.readers.cells import Flattener
from keras_caption.readers.conventions import (
    KEY,
    PHOTO_SUFFIX,
    VALUE,
    CaptionName,
    PhotoName,
    by_model,
    by_person,
    caption_name,
    column,
    content_suffix,
    is_text,
    names_a_photo,
    photo_name,
    plain,
)
from keras_caption.readers.schema import NotAnnotations, Options, Record, Table, skipped_at

Row = list[str]

_ROWS_SAMPLED = 200
_CHARACTERS_SAMPLED = 10**6
_LONGEST_HEADER_WORDS = 3
_NUMBER = r"(?:#(?P<language>[A-Za-z-]{2,8}))?#\d+"
# In `a.jpg,Player #7 runs` the number belongs to the caption. Editors turn the tab into spaces,
# and spreadsheets into their own separator.
_NUMBERED = re.compile(
    rf'"?(?=[^\t"#]{{0,1000}}\.)(?P<name>(?:(?!{PHOTO_SUFFIX}[\s,;|])[^\t"]){{1,1000}}?(?<!\s))'
    rf'{_NUMBER}"?(?:\s*[,;|]|\s|$)(?P<text>(?s:.*))'
)
_NAMED = re.compile(rf"(?P<name>[^\t]{{1,1000}}?{PHOTO_SUFFIX})(?::| [-–=]>?)?\s+(?P<text>(?s:.*))")
_IDENTIFIED = re.compile(rf"(?=[\w-]{{0,200}}\d)(?P<name>[\w-]+)(?:{_NUMBER})?\s(?P<text>[^\t]*)$")
_ONLY_A_NAME = re.compile(rf"(?P<name>[^\s,;|]+|[^\t,;|]+{PHOTO_SUFFIX})$")
# A quote that opens a caption, and one that ends a later line before the next photo is named.
_QUOTED_LINES = re.compile(
    rf"""(?:^|(?<=[\s,;|]))"(?=\S)(?:(?!{PHOTO_SUFFIX})[^"\t]|""){{1,5000}}+"$""", re.MULTILINE
)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"[,;]*')


class Dialect(NamedTuple):
    """How a table is written. It is certain if a known header or photos' names bear it out."""

    separator: str
    header: Row
    first_line: int
    sample: list[Row]
    is_certain: bool


def sniff(text: str, options: Options | None = None) -> Dialect | None:
    """The separator that gives a known header, or else the most cells that name a photo."""
    head, options, dialects = text[:_CHARACTERS_SAMPLED], options or Options(), []
    for separator in "\t|;,":
        if rows := list(itertools.islice(_rows(head, separator), _ROWS_SAMPLED)):
            header, start, is_certain = find_start([row for _, row in rows], options)
            sample = [row for _, row in rows[start:]]
            if is_certain or (sample and all(len(row) > 1 for row in sample)):
                line = rows[start][0] if sample else rows[-1][0] + 1
                dialects.append(Dialect(separator, header, line, sample, is_certain))

    def evidence(dialect: Dialect) -> tuple[bool, int, bool, bool]:
        named = sum(len(row) > 1 and any(map(names_a_photo, row)) for row in dialect.sample)
        # A single column comes from a spreadsheet that quotes commas.
        is_likely = len(dialect.header) > (dialect.separator != ",")
        return _is_known_header(dialect.header, options), named, dialect.is_certain, is_likely

    return max(dialects, key=evidence, default=None)


def find_start(rows: Sequence[Row], options: Options) -> tuple[Row, int, bool]:
    """The header, if any, the index of the first row of data, and whether these are certain."""
    for index, row in enumerate(rows[:_ROWS_SAMPLED]):
        if _is_known_header(row, options):
            return row, index + 1, True
        is_data = len(row) > 1 and any(map(names_a_photo, row))
        if is_data and not any(_is_known_header(r, options) for r in rows[index + 1 : index + 4]):
            has_header = index and len(_trimmed(rows[index - 1])) > 1
            return rows[index - 1] if has_header else [], index, True
    if _has_caption_header(rows[0], options, CaptionName.CAPTION):
        return rows[0], 1, True
    index = next((i for i, row in enumerate(rows) if sum(map(bool, row)) > 1), 0)
    first, *below = rows[index : index + 4]
    # A header is shorter than the text under it, and is not numbered as `p1` is above `p2`.
    is_shorter = any(
        all(len(cell.split()) > len(name.split()) or cell.isdecimal() for cell in cells)
        for name, *cells in zip(first, *below, strict=False)
    )
    is_numbered = below and re.sub(r"\d+", "#", first[0]) == re.sub(r"\d+", "#", below[0][0])
    is_header = is_shorter and not is_numbered and all(map(_may_be_a_header, first))
    return first if is_header else [], index + is_header, False


def grid_table(path: Path, header: Row, rows: Iterable[tuple[str, Row]], name: str = "") -> Table:
    """Rows with their places. Files that were joined repeat their header."""
    header, flattener, records = _trimmed(header), Flattener(path), []
    rows = [(place, row) for place, row in rows if _trimmed(row) != header]
    width = max((len(_trimmed(row)) for _, row in rows), default=0)
    padded = header + [""] * (width - len(header))
    fields = [cell.strip() or column(number) for number, cell in enumerate(padded, 1)]
    # A header that is repeated, such as `caption`, becomes a series.
    first = {field: number for number, field in reversed(list(enumerate(fields, 1)))}
    fields = [each if first[each] == n else f"{each} {n}" for n, each in enumerate(fields, 1)]
    for place, row in rows:
        records += flattener.records(place, dict(zip(fields, row, strict=False)))
    more = {name: None for record in records for name in record.cells}
    return Table(path, records, name, list(dict.fromkeys(fields) | more))


def text_table(text: str, path: Path, options: Options, photos: bool) -> Table:
    """Tries the forms that leave the least doubt first. Without `photos`, plain lines are one."""
    sample = [line for _, line in _lines(text.lstrip()[: _CHARACTERS_SAMPLED // 10]) if line]
    dialect, is_table = sniff(text, options), photos or content_suffix(path) in (".csv", ".tsv")
    if dialect and not is_table and dialect.header and dialect.header[0] not in sample[0]:
        dialect = None  # Among plain captions, one may look like a header.

    def fits(form: re.Pattern[str]) -> bool:
        return 2 * sum(bool(form.match(line)) for line in sample) >= len(sample)

    # A token file has no header and no third column.
    has_more = dialect and (dialect.header or all(line.count("\t") > 1 for line in sample))
    if fits(_NUMBERED) and not has_more:
        return _line_table(text, path, [_NUMBERED, _NAMED], "image")
    if dialect and dialect.is_certain:
        return _delimited_table(text, dialect, path)
    if fits(_NAMED):
        return _line_table(text, path, [_NAMED], "image")
    if photos and fits(_ONLY_A_NAME):
        return _line_table(text, path, [_ONLY_A_NAME], KEY)
    if photos and fits(_IDENTIFIED) and (_IDENTIFIED.match(sample[0]) or not dialect):
        return _line_table(text, path, [_IDENTIFIED], KEY)
    if dialect and (is_table or dialect.separator == "\t"):
        return _delimited_table(text, dialect, path)
    if photos:
        raise NotAnnotations(
            f"{path} has no image and caption columns; it begins {sample[0]!r:.80}. Give it the "
            "header `image,caption`, or name its own with --image-column and --caption-column."
        )
    lines = (
        ((n, _unquoted(t)) for n, t in _lines(text))
        if is_table
        else enumerate(map(str.strip, text.split("\n")), 1)
    )
    return Table(path, [Record(f"line {n}", {"caption": (line,)}) for n, line in lines if line])


def _is_known_header(row: Row, options: Options) -> bool:
    """Whether a row has both a photo's and a caption's header."""
    given = plain(options.image_column or "")
    has_photo = any(photo_name(cell) < PhotoName.OTHER or cell == "scene" for cell in row)
    has_photo |= bool(given) and not given.isdecimal() and given in map(plain, row)
    is_data = any(map(names_a_photo, row))
    return has_photo and not is_data and _has_caption_header(row, options, CaptionName.ANSWER)


def _has_caption_header(row: Row, options: Options, worst: CaptionName) -> bool:
    given = plain(options.caption_column or "")
    return any(
        caption_name(cell) <= worst
        or plain(cell) in ("comment", given or "comment")
        or (worst > CaptionName.CAPTION and (by_model(cell) or by_person(cell)))
        for cell in filter(_may_be_a_header, row)
    )


def _may_be_a_header(cell: str) -> bool:
    return len(cell.split()) <= _LONGEST_HEADER_WORDS and not cell.strip().isdecimal()


def _trimmed(row: Row) -> Row:
    """A row without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def _delimited_table(text: str, dialect: Dialect, path: Path) -> Table:
    separator, width = dialect.separator, len(_trimmed(dialect.header)) or 2
    # Blanking what precedes the data keeps the line numbers, and a title's quotes out.
    *above, data = (text + "\n").split("\n", dialect.first_line - 1)
    try:
        rows = _checked_rows("\n" * len(above) + data, separator)
    except csv.Error as error:
        raise (CaptionError if dialect.is_certain else NotAnnotations)(
            f"{path}, {error}: a quote is out of place or a cell is far too long. Put the whole "
            'cell in quotes and double those inside it: "a ""big"" dog".'
        ) from None
    overflows: dict[bool, str] = {}
    for line, row in rows:
        last, *extra = _trimmed(row)[width - 1 :] or [""]
        is_beyond = len(_trimmed(row)) > len(dialect.header) > 0
        # Prose has a space after its commas, and a table has none.
        is_prose = separator in ",;" and all(cell.startswith(" ") for cell in extra)
        is_prose &= is_beyond or not last.startswith(" ")
        if extra and (is_prose or is_beyond):
            problem = f"line {line}: the row has {width + len(extra)} cells instead of {width}"
            overflows.setdefault(is_prose, problem)
            row[width - 1 :] = [separator.join([last, *extra])] if is_prose else [last, *extra]
    table = grid_table(path, dialect.header, ((f"line {line}", row) for line, row in rows))
    if overflows:
        advice = f"Put quotes around a text with {separator!r}, or give each column a header."
        joined = table.fields[width - 1] if min(overflows) else None
        table.overflow = f"{table}, {overflows[min(overflows)]}. {advice}", joined
    for number, line_above in enumerate(above, 1):  # A row that lost its separator is no title.
        if _NAMED.match(line_above):
            reason = f"Expected {separator!r} after the image's name."
            table.skipped.append(skipped_at(path, f"line {number}", reason))
    return table


def _rows(
    text: str, separator: str, strict: bool = False, quoted: bool = True
) -> Iterator[tuple[int, Row]]:
    """Rows that are not blank, each with the line on which it starts."""
    # The reader takes a quote for text if a space comes first.
    if quoted and re.search(rf'{re.escape(separator)} "(?!")', text):
        text = re.sub(rf'("(?:[^"]|"")*+")|({re.escape(separator)}) (?=")', r"\1\2", text)
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=strict, quoting=quoting)
    line = 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            raise csv.Error(f"line {line}") from None


def _checked_rows(text: str, separator: str) -> list[tuple[int, Row]]:
    """Refuses a stray quote, also where a later one closes it and so takes in the rows between."""
    try:
        rows = list(_rows(text, separator, strict=True))
        for line, row in (each for each in rows if "\n" in "".join(each[1])):
            for cells in (rest.split(separator) for cell in row for rest in cell.split("\n")[1:]):
                has_id = separator == "\t" and cells[0].isdecimal() and row[0].isdecimal()
                is_listed = names_a_photo(cells[0]) and not is_text(cells[-1])
                if len(cells) > 1 and (has_id or any(map(names_a_photo, cells))) and not is_listed:
                    raise csv.Error(f"line {line}")
    except csv.Error:
        if separator in ",;":
            raise
        # Tab and pipe tables are often written with no quoting, so their quotes may be just text.
        return list(_rows(text, separator, strict=True, quoted=False))
    return rows


def _line_table(text: str, path: Path, forms: Sequence[re.Pattern[str]], photo: str) -> Table:
    records, skipped, flattener = [], [], Flattener(path)
    for number, line in _lines(text):
        if match := next(filter(None, (form.match(line) for form in forms)), None):
            parts = match.groupdict()
            row = {photo: parts["name"]}
            if "text" in parts:
                field = f"caption.{parts['language']}" if parts.get("language") else VALUE
                row[field] = _unquoted(parts["text"])
            records += flattener.records(f"line {number}", row)
        elif line.strip(" \t,;|"):
            reason = f"Expected an image's name and a caption: {line!r:.80}"
            skipped.append(skipped_at(path, f"line {number}", reason))
    return Table(path, records, skipped=skipped)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines. A line break inside a quoted caption ends none."""
    whole = _QUOTED_LINES.sub(lambda caption: caption[0].replace("\n", "\r"), text)
    number = 1
    for line in whole.split("\n"):
        yield number, line.replace("\r", "\n").strip()
        number += 1 + line.count("\r")


def _unquoted(caption: str) -> str:
    match = _QUOTED.fullmatch(caption := caption.strip())
    return match[1].replace('""', '"') if match else caption
