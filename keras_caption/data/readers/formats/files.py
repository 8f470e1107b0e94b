"""Recognising a file's format by its content."""

from __future__ import annotations

from pathlib import Path

from keras_caption.data.images import is_image_name
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.formats import delimited, lines
from keras_caption.data.readers.formats.json_tables import json_tables
from keras_caption.data.readers.formats.json_text import is_json, parse_json
from keras_caption.data.readers.formats.links import linked
from keras_caption.data.readers.formats.workbook import read_workbook
from keras_caption.data.readers.records import MAX_RECORDS, NotAnnotations, Table
from keras_caption.data.readers.text import read_text
from keras_caption.errors import CaptionError

_WORKBOOKS = (".xlsx", ".xlsm")
_UNSUPPORTED = (".xls", ".ods", ".numbers", ".parquet")
_TABLES = (".csv", ".tsv")
SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt", ".token", *_TABLES, *_WORKBOOKS, *_UNSUPPORTED)


def read_tables(path: Path, options: Options, *, photos: bool = True) -> list[Table]:
    """A file's tables, at least one. Without `photos`, plain lines are a table too."""
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED:
        raise NotAnnotations(f"{path} cannot be read in this format. Save it as CSV or .xlsx.")
    if is_image_name(path.name):
        raise NotAnnotations(f"{path} is a photo. Give a folder or the file with the captions.")
    if suffix in _WORKBOOKS:
        tables = read_workbook(path, options)
    elif not (text := read_text(path, options.encoding)) or text.isspace():
        tables = []
    elif is_json(text, path):
        tables = json_tables(parse_json(text, path), path)
    elif text.count("\n") > MAX_RECORDS:
        raise CaptionError(f"{path} has more than {MAX_RECORDS:,} lines. Divide it.")
    else:
        tables = [_text_table(text, path, options, photos)]
    if tables := [table for table in linked(tables) if table.records]:
        return tables
    raise NotAnnotations(f"{path} is empty or holds no records. Add a row for each caption.")


def _text_table(text: str, path: Path, options: Options, photos: bool) -> Table:
    """Tries the layouts that leave the least doubt first."""
    first = text.lstrip()[:10_000].partition("\n")[0]
    layout = delimited.find_layout(text, options)
    if lines.NUMBERED.fits(text) and not (layout and layout.is_more_than_two_columns):
        return lines.NUMBERED.read(text, path)
    is_table = photos or path.suffix.lower() in _TABLES
    if layout and not is_table and layout.header and layout.header[0] not in first:
        layout = None  # Among plain captions, one may look like a header.
    if layout and layout.is_certain:
        return delimited.read_delimited(text, layout, path)
    for form in (lines.NAMED, lines.NAMES, lines.IDENTIFIED) if photos else (lines.NAMED,):
        if form.fits(text):
            return form.read(text, path)
    if layout and (is_table or layout.separator == "\t"):
        return delimited.read_delimited(text, layout, path)
    if not photos:
        return lines.plain_lines(text, path, quoted=is_table)
    raise NotAnnotations(
        f"{path} has no image and caption columns; it begins {first!r:.80}. Give it the "
        "header `image,caption`, or name its own with --image-column and --caption-column."
    )
