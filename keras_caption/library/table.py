"""The table of `--out`, which a person may edit at any moment, and that of replaced captions."""

from __future__ import annotations

import codecs
import functools
import hashlib
import logging
import os
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import filelock

from keras_caption.errors import CaptionError
from keras_caption.images.photos import is_image_name
from keras_caption.library.table_forms import (
    COLUMNS,
    CUT_OFF,
    BadLine,
    JsonLines,
    Record,
    Spreadsheet,
)
from keras_caption.metadata.authorship import (
    UNWRITABLE,
    Author,
    Entry,
    Stamp,
    checksum,
    one_line,
    written_by,
)
from keras_caption.metadata.descriptions import saved_at
from keras_caption.readers.text import read_text
from keras_caption.storage.files import PathLike, atomic_path, cache_folder, is_stream

logger = logging.getLogger(__name__)

REPLACED_FILE = ".replaced-captions.csv"  # Hidden, so that it is not taken for training data.

_OUR_CELLS = ("confidence", "written_by")
_HEADER_BYTES = 64 * 1024
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".jsonl": None}
_PAUSE_AFTER_SAVING = 20  # times as long as it took to write the whole table


class PhotoNames:
    """Names relative to the folder of `file`, so that it can move with the photos."""

    def __init__(self, file: PathLike):
        self._folder = os.path.abspath(Path(file).parent)  # noqa: PTH100 - links must stay
        self._real_folder = functools.lru_cache(maxsize=1024)(os.path.realpath)

    def name(self, photo: Path) -> str:
        try:
            name = os.path.relpath(photo, self._folder)
            # `..` leaves the folder that a link leads to, not the one that holds the link.
            if os.pardir in (*photo.parts, name.partition(os.sep)[0]):
                name = os.path.relpath(self.real(photo), self._real_folder(self._folder))
        except ValueError:  # Windows has no path from one drive to another.
            name = self.real(photo)
        # Readers drop the spaces at the start of a cell.
        return ("./" if name[0].isspace() else "") + name.replace(os.sep, "/")

    def key(self, name: str) -> str:
        """The photo's real path, however a person on any operating system has spelled it."""
        path = Path(self._folder, name.replace("\\", "/"))
        real = self.real(path.with_name(path.name.strip()) if path.stem.strip(". ") else path)
        return os.path.normcase(real)

    def real(self, path: Path) -> str:
        """The path without links to folders. A photo that is itself a link keeps its name."""
        return f"{self._real_folder(path.parent).rstrip(os.sep)}{os.sep}{path.name}"


class CaptionTable:
    """Holds changes until `save`. A row that a person has edited by then stays as they left it.

    Args:
        overwrite: Starts anew in a file that has nothing to do with photos.
        encoding: That of a table that a spreadsheet has saved as something other than UTF-8.
        keywords: Gives it a column for them.
    """

    def __init__(
        self,
        path: PathLike,
        overwrite: bool = False,
        encoding: str | None = None,
        keywords: bool = False,
    ):
        self.path = Path(path)
        self._names = PhotoNames(path)
        self._key = functools.lru_cache(1)(lambda photo: self._names.key(self._names.name(photo)))
        self._overwrite = overwrite
        self._encoding = encoding
        self._columns = [name for name in COLUMNS if keywords or name != "keywords"]
        self._changes: dict[str, tuple[Record | None, Record]] = {}  # before and after, by key
        self._next_rewrite = 0.0
        self._load()

    @property
    def has_rows(self) -> bool:
        return bool(self._rows)

    def can_name(self, photo: Path) -> bool:
        return not UNWRITABLE.search(self._names.name(photo))

    def get(self, photo: Path) -> Entry | None:
        self._take_up_edits()
        record = self._rows.get(self._key(photo))
        return self._entry(record) if record else None

    def follow(self, photos: Mapping[Path, str]) -> None:
        """Gives renamed photos their rows. A row that is in the way gets the name that is freed.

        Args:
            photos: The fingerprints of all that have no row, or another photo's.
        """
        self.save()
        self._take_up_edits()
        found = {self._key(photo): fingerprint for photo, fingerprint in photos.items()}
        has_moved = False
        for photo, fingerprint in photos.items():
            if record := self._former_row(self._key(photo), fingerprint, found):
                freed, former = record["image"], self._names.key(record["image"])
                self._rows.pop(former, None)
                if displaced := self._rows.get(self._key(photo)):
                    displaced["image"], self._rows[former] = freed, displaced
                record["image"], self._rows[self._key(photo)] = self._names.name(photo), record
                has_moved = True
        if has_moved:
            self._rewrite()
            self._load()

    def may_be_cut_off(self, photo: Path) -> bool:
        return self._rows.get(self._key(photo), {}).get("written_by") == CUT_OFF

    def resolve_cut_off(self, photo: Path, text: str) -> None:
        """The row was cut off if it is the start of `text`, which the model has just written."""
        if text.startswith(self._rows[self._key(photo)]["caption"]):
            self.put(photo, written_by(Author.MODEL, ""))
        else:
            self._change(self._key(photo), {"written_by": str(Author.PERSON)})

    def put(self, photo: Path, entry: Entry) -> None:
        """Changes only the cells that must change."""
        key = self._key(photo)
        held = self._entry(self._rows[key]) if key in self._rows else None
        values: Record = {} if held else {"image": self._names.name(photo)}
        if not held or not held.says(entry.text):
            values["caption"] = entry.text
        if "caption" in values or held and held.confidence != entry.confidence and not held.text:
            values["confidence"] = entry.confidence
        if held.keywords != entry.keywords if held else "keywords" in self._columns:
            values["keywords"] = list(entry.keywords)
        self._change(key, values | _stamp_cells(entry.stamp))

    def save(self, at_once: bool = True) -> None:
        """Adds new rows to the file. Unless `at_once`, writing all of it anew may wait its turn."""
        if not self._changes:
            return
        self._take_up_edits()
        if self._is_tidy and all(before is None for before, _ in self._changes.values()):
            _append(self.path, "".join(self._form.line(new) for _, new in self._changes.values()))
        elif at_once or time.monotonic() >= self._next_rewrite:
            start = time.monotonic()
            self._rewrite()
            self._next_rewrite = start + _PAUSE_AFTER_SAVING * (time.monotonic() - start)
        else:
            return
        self._changes, self._state = {}, _state(self.path)

    def _load(self) -> None:
        self._state, self._saved = _state(self.path), saved_at(self.path)
        self._opened = time.time_ns() // 10**6
        self._data = self.path.read_bytes() if self._state else b""
        text = self._text()
        try:
            self._records = list(self._form.records(text))
        except BadLine as error:
            raise CaptionError(f"{self.path}, line {error.args[0]}: {error.args[1]}") from None
        self._rows: dict[str, Record] = {}
        self._by_trait: dict[str, list[Record]] = defaultdict(list)
        self._has_stamps = any(record.get("stamp") for record in self._records)
        for record in self._records:
            self._index(record)
        is_as_we_write = text.endswith("\n") and self._data == text.encode(self._form.encoding)
        self._is_tidy: bool = (
            not self._form.add_columns(self._columns)
            and is_as_we_write
            and not any(self._edited_rows())
        )

    def _text(self) -> str:
        """Also finds the form. A table that is damaged is refused, and never replaced."""
        separator = _SEPARATORS[self.path.suffix.lower()]
        self._form: Spreadsheet | JsonLines = Spreadsheet(separator) if separator else JsonLines()
        # Whatever the encoding, this much shows the header.
        start = self._data[:_HEADER_BYTES].decode("ascii", "ignore").replace("\0", "")
        if self._form.found_in(start.replace("\r", "\n")):
            text = self._decoded()
            if form := self._form.found_in(text):
                self._form = form
                return text
        if any(map(is_image_name, re.findall(r"\.\w+", start))):
            first = "its header must have the columns" if separator else "line 1 must have the keys"
            raise CaptionError(
                f'{self.path} names photos, but {first} "image" and "caption". Correct that, or '
                "choose another --out."
            )
        if start.strip() and not self._overwrite:
            raise CaptionError(
                f'{self.path} exists, and is no table with the columns "image" and "caption". '
                "Choose another --out, or add --overwrite (in Python, overwrite=True) to "
                "replace it."
            )
        return ""

    def _decoded(self) -> str:
        if isinstance(self._form, Spreadsheet) and not self._data.startswith(codecs.BOM_UTF8):
            return read_text(self.path, self._encoding)
        try:  # This decoder leaves out a last character that was cut in two.
            text = codecs.getincrementaldecoder("utf-8-sig")().decode(self._data)
        except UnicodeError:
            raise CaptionError(f"{self.path} is not UTF-8 text. Save it as UTF-8.") from None
        return text.replace("\r\n", "\n").replace("\r", "\n")

    def _index(self, record: Record) -> None:
        if not record["image"].strip() or UNWRITABLE.search(record["image"].strip()):
            return
        key, entry = self._names.key(record["image"]), self._entry(record)
        held = self._entry(self._rows[key]) if key in self._rows else None
        if not held or (entry.author, entry.time) > (held.author, held.time):
            self._rows[key] = record
        self._by_trait[unicodedata.normalize("NFC", key)].append(record)
        if entry.stamp and entry.stamp.photo:
            self._by_trait[entry.stamp.photo].append(record)

    def _former_row(self, key: str, fingerprint: str, found: Mapping[str, str]) -> Record | None:
        """One for this photo, or for its name in other Unicode, whose own name has lost it."""
        name = unicodedata.normalize("NFC", key)
        spellings = [] if key in self._rows else self._by_trait.get(name, [])
        for record in (*spellings, *self._by_trait.get(fingerprint, ())):
            other = self._names.key(record["image"])
            if record in spellings:  # macOS finds a file by any spelling.
                is_free = _is_same_file(other, key)
            else:
                is_free = found.get(other, fingerprint) != fingerprint
            if is_free or not os.path.lexists(other):
                return record
        return None

    def _entry(self, record: Record) -> Entry:
        text = one_line(record["caption"] or "")
        stamp = Stamp.parse(str(record.get("stamp")))
        if not stamp and text and self._has_stamps and not any(map(record.get, _OUR_CELLS)):
            stamp = Stamp(Author.PERSON, checksum(text), time=self._saved)  # added by hand
        stamp = stamp or Stamp(Author.UNKNOWN, checksum(text), time=self._opened)
        is_claimed = str(record.get("written_by")).strip().lower() == str(Author.PERSON)
        if is_claimed and stamp.author is not Author.PERSON:
            stamp = replace(stamp, author=Author.PERSON, time=self._saved)
        keywords = tuple(one_line(str(word)) for word in record.get("keywords") or ())
        return Entry(text, stamp, self._saved, "row", _confidence(record), keywords)

    def _edited_rows(self) -> Iterator[tuple[Record, Stamp]]:
        """Those that have no stamp, or do not fit it, each with the one that it deserves."""
        for record in self._rows.values():
            is_bare = not record.get("stamp") and record.get("written_by") != CUT_OFF
            if (entry := self._entry(record)).stamp and (entry.is_edit or is_bare):
                text = checksum(entry.text)
                yield record, replace(entry.stamp, author=entry.author, text=text, time=entry.time)

    def _change(self, key: str, values: Record) -> None:
        record = self._rows.get(key)
        if record and all(record.get(name) == value for name, value in values.items()):
            return
        before = record and dict(record)
        if record is None:
            self._records.append(record := {})
        record |= values
        self._changes.setdefault(key, (before, record))
        if not before:
            self._index(record)

    def _take_up_edits(self) -> None:
        if _state(self.path) == self._state:
            return
        if not self.path.exists():
            self._changes = {}
            raise _moved(self.path)
        changes, self._changes = self._changes, {}
        self._load()
        for key, (before, after) in changes.items():
            if self._rows.get(key) == before:
                self._change(key, after)

    def _rewrite(self) -> None:
        """Leaves the file in UTF-8, with every cell as it was."""
        if not self.path.parent.is_dir():
            raise _moved(self.path)
        # Only the file's time tells when these were edited, and that is about to change.
        for record, stamp in self._edited_rows():
            record |= _stamp_cells(stamp)
        if self._data.decode(errors="ignore").encode() != self._data:
            self._keep_copy()
        text = self._form.head + "".join(map(self._form.line, self._records))
        with atomic_path(self.path) as partial:
            partial.write_bytes(text.encode(self._form.encoding, "backslashreplace"))
            if _state(self.path) != self._state:
                raise CaptionError(f"{self.path} was saved just now. Run the command again.")
        self._data, self._is_tidy = b"", True

    def _keep_copy(self) -> None:
        """Its encoding may have been guessed wrongly, and the user's edits must outlast that."""
        name = f"{hashlib.sha256(self._data).hexdigest()[:8]}-{self.path.name}"
        with atomic_path(copy := cache_folder() / "tables" / name) as partial:
            partial.write_bytes(self._data)
        logger.warning("%s is saved again as UTF-8. The file as it was is %s.", self.path, copy)


def check_table_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _SEPARATORS:
        raise CaptionError(f"--out must end in .csv, .tsv or .jsonl, but is {path}. Rename it.")
    if is_stream(path):
        raise CaptionError(
            f"{path} is a pipe or a device, so no run can carry on from it. Use --json."
        )


@contextmanager
def table_claimed(path: PathLike) -> Iterator[None]:
    """Two runs on one table would give photos two rows. Every run finds a lock beside it."""
    table = Path(os.path.realpath(path))
    table.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(table.with_name(f".{table.name[-60:]}.lock"), timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise CaptionError(
            f"Another process is writing to {path}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def put_aside(photo: Path, entry: Entry, held_in: Path) -> Path:
    """Adds a caption to the file of replaced ones, beside the file that held it."""
    path = held_in.with_name(REPLACED_FILE)
    form = Spreadsheet(",")
    form.add_columns(("image", "caption", "written_by", "was_in", "replaced", "version"))
    record = {
        "image": PhotoNames(path).name(photo),
        "caption": entry.text,
        "written_by": str(entry.author),
        "was_in": f"./{held_in.name}",
        "replaced": datetime.now().astimezone().isoformat(" ", "seconds"),
        "version": 1,
    }
    path.touch()
    _append(path, ("" if path.stat().st_size else f"\ufeff{form.head}") + form.line(record), True)
    return path


def _append(path: Path, lines: str, durably: bool = False) -> None:
    """Whole or not at all, even on a full disk."""
    data = memoryview(lines.encode(errors="backslashreplace"))
    with path.open("rb+", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[file.write(data) :]
        except BaseException:
            file.truncate(end)
            raise
        if durably:
            os.fsync(file.fileno())


def _stamp_cells(stamp: Stamp | None) -> Record:
    return {"written_by": str(stamp.author), "stamp": str(stamp)} if stamp else {}


def _confidence(record: Record) -> float | None:
    """A cell in which the user wrote something else has no confidence."""
    try:
        number = float(str(record.get("confidence")).replace(",", "."))
    except ValueError:
        return None
    return number if 0 <= number <= 1 else None


def _state(path: Path) -> tuple[int, ...] | None:
    """Changes whenever the file is saved. None if there is no file."""
    with suppress(FileNotFoundError):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


def _is_same_file(one: str, other: str) -> bool:
    with suppress(OSError):
        return Path(one).samefile(other)
    return False


def _moved(path: Path) -> CaptionError:
    return CaptionError(
        f"{path} was moved or deleted during the run. Run the command again with its new place."
    )
