"""The one shape into which every file is read."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from keras_caption.data.manifest import Skipped
from keras_caption.errors import CaptionError

MAX_RECORDS = 5_000_000

# Values by field. A nested field has a dotted name, such as `sentences.raw`.
Cells = dict[str, tuple[str | int, ...]]


class NotAnnotations(CaptionError):
    """A file or table without photos and captions, which a search through a folder passes over."""


class Unclear(NotAnnotations):
    """A table that may well hold captions, but in which of its fields is open."""


class Record(NamedTuple):
    """A row, a line or a JSON object. `place` says where it is, as in "line 7"."""

    place: str
    cells: Cells

    def texts(self, name: str) -> list[str]:
        return list(map(str, self.cells.get(name, ())))

    def text(self, name: str | None) -> str:
        values = self.cells.get(name) if name else None
        return str(values[0]).strip() if values else ""


@dataclass
class Table:
    """Records of one kind.

    Attributes:
        name: The sheet, or the JSON keys under which the records lie.
        fields: The fields' names in the file's order; by default, those that occur.
        skipped: What could not become a record.
        id_field: The field by which the file itself refers to its photos.
        overflow: What is wrong with the first row that had too many cells. They were joined into
            the last field, which is right only if that is the caption.
        parts: The files from which it was put together, if it is not all in `path`.
    """

    path: Path
    records: list[Record]
    name: str = ""
    fields: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    id_field: str | None = None
    overflow: str | None = None
    parts: Sequence[Path] = ()

    def __post_init__(self) -> None:
        if not self.fields:
            self.fields = list({name: None for record in self.records for name in record.cells})

    def __str__(self) -> str:
        return f"{self.path} ({self.name!r:.60})" if self.name else str(self.path)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Records form no cycles, and searching them for some takes a third of the time to read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def skipped_at(path: Path, place: str, reason: str, photo: str = "") -> Skipped:
    where = f"{path.name}, {place}"
    return Skipped(f"{photo} ({where})" if photo else where, reason)


def merged(parts: Iterable[Cells]) -> Cells:
    """One record's cells with the values of all the parts."""
    values: dict[str, list[str | int]] = defaultdict(list)
    for part in parts:
        for name, cell in part.items():
            values[name] += cell
    return {name: tuple(cell) for name, cell in values.items()}
