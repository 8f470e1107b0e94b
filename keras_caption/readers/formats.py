"""Turning files into tables of records. What a field means is left to `columns`."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_caption.errors import CaptionError
from keras_caption.images.photos import is_image_name
from keras_caption.readers.conventions import content_suffix, split_named
from keras_caption.readers.delimited import find_start, grid_table, text_table
from keras_caption.readers.joins import linked
from keras_caption.readers.json_tables import JSON_SUFFIXES, is_json, json_tables
from keras_caption.readers.packed import Spool, read_parquet, read_tar
from keras_caption.readers.schema import (
    MAX_RECORDS,
    NotAnnotations,
    Options,
    Record,
    Table,
)
from keras_caption.readers.text import read_text

MAX_CELLS = 2_000_000
MAX_UNPACKED_BYTES = 100 * 10**6

_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".ods", ".numbers")
_TARS = (".tar", ".tgz")
SHARD_SUFFIXES = (".parquet", *_TARS)
_TABLES = (".txt", ".token", ".csv", ".tsv", *_WORKBOOKS, *_OTHER_WORKBOOKS)
SUFFIXES = (*_TABLES, *JSON_SUFFIXES, *SHARD_SUFFIXES)
_DOCUMENTS = (".doc", ".docx", ".odt", ".pdf", ".rtf")
_STORES = (".db", ".sqlite", ".h5", ".hdf5", ".mat", ".npy", ".npz", ".pickle", ".pkl", ".tfrecord")
_REMEDIES = {
    _OTHER_WORKBOOKS: "Save it as CSV or .xlsx.",
    (".zip", ".7z", ".rar", ".bz2", ".xz", ".zst"): "Unpack it, and give the folder.",
    (".arrow", ".feather"): "Write it as Parquet, with `to_parquet` of `datasets` or of pandas.",
    _DOCUMENTS: "Copy the captions into a table, and save it as CSV.",
    (*_STORES, ".xml"): (
        "Load it in Python, and write a CSV file or give (photo, captions) pairs to `kc.prepare`."
    ),
}
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_tables(
    path: Path, options: Options, spool: Spool | None = None, *, photos: bool = True
) -> list[Table]:
    """A file's tables, at least one. Without `photos`, plain lines are a table too.

    The photos inside a file can be read later only if there is a `spool` to hold them.
    """
    suffix = content_suffix(path)
    if problem := unreadable_format(path):
        raise NotAnnotations(problem)
    if is_image_name(path.name):
        raise NotAnnotations(f"{path} is a photo. Give a folder or the file with the captions.")
    if suffix == ".parquet":
        tables = [read_parquet(path, options, spool, photos)]
    elif suffix in _TARS:
        tables = [read_tar(path, options, spool)]
    elif suffix in _WORKBOOKS:
        tables = read_workbook(path, options)
    elif not (text := read_text(path, options.encoding)) or text.isspace():
        tables = []
    elif text.count("\0") > len(text) // 4:
        raise NotAnnotations(
            f"{path} is not text, nor any other format that is read. Export its content as CSV. "
            "If it is text after all, name its encoding, as in --encoding utf-16-le."
        )
    elif is_json(text, path):
        tables = json_tables(text, path)
    elif text.count("\n") > MAX_RECORDS:
        raise CaptionError(f"{path} has more than {MAX_RECORDS:,} lines. Divide it.")
    else:
        tables = [text_table(text, path, options, photos)]
    if tables := [table for table in linked(tables) if table.records]:
        return tables
    raise NotAnnotations(f"{path} is empty or holds no records. Add a row for each caption.")


def unreadable_format(path: Path) -> str | None:
    """What to do with a kind of file that may hold captions, but is not read."""
    suffix = content_suffix(path)
    remedy = next((remedy for suffixes, remedy in _REMEDIES.items() if suffix in suffixes), None)
    return remedy and f"{path} is a {suffix} file, which cannot be read. {remedy}"


def read_workbook(path: Path, options: Options) -> list[Table]:
    import openpyxl

    try:
        _check_size(path)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
    except CaptionError:
        raise
    except Exception as error:  # A damaged file raises whatever its zip or XML parser met.
        raise NotAnnotations(
            f"{path} cannot be opened as a workbook ({error!s:.100}). Check the path, and save "
            "it again without a password, or as CSV."
        ) from None
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if sum(sheet.max_row * sheet.max_column for sheet in sheets) > MAX_CELLS:
        raise _too_large(path)
    tables = (_table(sheet, path, options) for sheet in sheets)
    return [table for table in tables if table]


def _check_size(path: Path) -> None:
    """openpyxl holds every cell in memory, even those that a merged range only covers."""
    from openpyxl.worksheet.cell_range import CellRange

    with zipfile.ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if "/media/" not in part.filename]
        if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise _too_large(path)
        ranges = (found for part in parts for found in _MERGED_RANGE.findall(archive.read(part)))
        sizes = (CellRange(found.decode()).size for found in ranges)
        if sum(size["rows"] * size["columns"] for size in sizes) > MAX_CELLS:
            raise _too_large(path)


def _too_large(path: Path) -> CaptionError:
    return CaptionError(
        f"{path} spans more than {MAX_CELLS:,} cells or unpacks to more than "
        f"{MAX_UNPACKED_BYTES // 10**6} MB, the limits for a workbook. Save it as CSV."
    )


def _table(sheet: Any, path: Path, options: Options) -> Table | None:
    cells = [list(map(_text, row)) for row in sheet.iter_rows(values_only=True)]
    # A cell that is merged downwards counts for each of its rows.
    for area in sheet.merged_cells.ranges:
        for row in cells[area.min_row : area.max_row]:
            row[area.min_col - 1] = cells[area.min_row - 1][area.min_col - 1]
    rows = [(number, row) for number, row in enumerate(cells, 1) if any(map(str.strip, row))]
    if not rows:
        return None
    header, start, _ = find_start([row for _, row in rows], options)
    data = ((f"{sheet.title} row {number}", row) for number, row in rows[start:])
    return grid_table(path, header, data, sheet.title)


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def parallel_table(names: Path, texts: Sequence[Path], options: Options) -> Table | None:
    """Line N of each text file describes the photo on line N of `names`, as in Multi30k."""
    photos = _lines(names, options)
    columns = {_field(path): _lines(path, options) for path in texts}
    if not (aligned := {name: rows for name, rows in columns.items() if len(rows) == len(photos)}):
        return None
    parts = [names, *(path for path in texts if _field(path) in aligned)]
    aligned["image"] = photos
    records = [
        Record(f"line {index + 1}", {name: (rows[index],) for name, rows in aligned.items()})
        for index in range(len(photos))
    ]
    return Table(names, records, parts=parts, photo_field="image")


def _lines(path: Path, options: Options) -> list[str]:
    try:
        return read_text(path, options.encoding).rstrip().split("\n")
    except NotAnnotations:
        return []


def _field(path: Path) -> str:
    """`de` for `val.de`, so that one --caption-column serves every split."""
    parts = re.split(r"[._-]", path.name.removesuffix(".gz").removesuffix(".txt"))
    return ".".join(part for part in parts if not split_named(part)) or path.name
