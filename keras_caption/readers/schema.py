"""What goes into the readers, the one shape into which every file is read, and what comes out."""

from __future__ import annotations

import gc
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from keras_caption.errors import CaptionError
from keras_caption.storage.manifest import SPLITS, Skipped

MAX_RECORDS = 5_000_000
MAX_PHOTO_BYTES = 1000 * 10**6
MOST_CHOICES = 12

# Values by field. A nested field has a dotted name, such as `sentences.raw`.
Cells = dict[str, tuple[str | int, ...]]


class NotAnnotations(CaptionError):
    """A file or table without photos and captions, which a search through a folder passes over."""


def choices(offered: Iterable[tuple[str, str, object]]) -> str:
    """The end of a question: a line for each option, its value, and an example of what it reads."""
    lines = [
        f"\n  {option}{'=' if value[:1] == '-' else ' '}{shlex.quote(value)}"
        + f"  # such as {example!r:.70}" * bool(example)
        for option, value, example in offered
    ]
    return " Choose one:" + "".join(lines[:MOST_CHOICES] + lines[MOST_CHOICES:][-1:])


class Record(NamedTuple):
    """A row, a line or a JSON object. `place` says where it is, as in "line 7".

    A join, a chat or a nested list may make several records of one row. Those have `shares_row`.
    """

    place: str
    cells: Cells
    shares_row: bool = False

    def texts(self, name: str) -> list[str]:
        return list(map(str, self.cells.get(name, ())))

    def text(self, name: str | None) -> str:
        values = self.cells.get(name) if name else None
        return str(values[0]).strip() if values else ""


class Packed(NamedTuple):
    """A photo inside a larger file. `read_at` takes an offset and a size."""

    read_at: Callable[[int, int], bytes]
    offset: int
    size: int
    digest: str

    @property
    def version(self) -> tuple[int, int]:
        """What stands in for a file's timestamps."""
        return int(self.digest, 16), 0

    def read(self) -> bytes:
        return self.read_at(self.offset, self.size)


@dataclass(eq=False)
class Table:
    """Records of one kind.

    Attributes:
        name: The sheet, or the JSON keys under which the records lie.
        fields: The fields' names in the file's order; by default, those that occur.
        skipped: What could not become a record.
        id_field: The field by which the file itself refers to its photos.
        overflow: What is wrong with a row that had too many cells, and the field to which they
            were joined, if any. That is right only if the field holds the captions.
        parts: The files from which it was put together, if it is not all in `path`.
        photo_field: The field that names the photo, where the format leaves no doubt.
        packed: The photos that lie inside the file, by those names.
        unread: The columns or kinds of member that hold no text, and are not in the records.
    """

    path: Path
    records: list[Record]
    name: str = ""
    fields: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    id_field: str | None = None
    overflow: tuple[str, str | None] | None = None
    parts: Sequence[Path] = ()
    photo_field: str | None = None
    packed: dict[str, Packed] = field(default_factory=dict)
    unread: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.fields = self.fields or list({n: None for each in self.records for n in each.cells})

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


@dataclass(frozen=True)
class Options:
    """The user's answers to what the files leave open."""

    images: Path | None = None
    split: str | None = None
    encoding: str | None = None
    image_column: str | None = None
    caption_column: str | None = None
    language: str | None = None
    text_files: str | None = None
    files: str | None = None
    task: str | None = None
    wrappers: str | None = None

    def __post_init__(self) -> None:
        if self.text_files not in (None, "lines", "whole"):
            raise CaptionError(f"--text-files must be lines or whole; got {self.text_files!r}.")
        if self.split is not None and self.split not in SPLITS:
            raise CaptionError(f"--split must be train, val or test; got {self.split!r}.")
        if self.images is not None and not self.images.is_dir():
            raise CaptionError(f"--images must be a folder of photos; {self.images} is no folder.")


@dataclass(frozen=True, slots=True)
class Example:
    """A photo that exists, with all its captions.

    `changed` holds its file's timestamps. A `packed` photo has no file of its own, so its hash
    stands in for them, and its `path` only tells it from others. Photos that share a row have one
    `group`, which is the first of their names.
    """

    name: str
    image_id: int | str
    captions: tuple[str, ...]
    split: str | None
    path: str
    size: int
    changed: tuple[int, int]
    packed: Packed | None = None
    group: str = ""
