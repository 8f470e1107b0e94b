"""Excel workbooks: one table for each visible sheet."""

from __future__ import annotations

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from keras_caption.data.readers.example import Options
from keras_caption.data.readers.formats import grid
from keras_caption.data.readers.records import NotAnnotations, Table
from keras_caption.errors import CaptionError

MAX_CELLS = 2_000_000
MAX_UNPACKED_BYTES = 100 * 10**6

_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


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
    header, start, _ = grid.find_start([row for _, row in rows[: grid.ROWS_SAMPLED]], options)
    fields = grid.field_names(header, sheet.max_column)
    data = ((f"{sheet.title} row {number}", row) for number, row in rows[start:] if row != header)
    return Table(path, grid.as_records(data, fields), sheet.title, fields)


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
