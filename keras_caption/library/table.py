"""The table of `--out`, which a person may edit at any moment."""

from __future__ import annotations

import codecs
import functools
import logging
import os
import re
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from keras_caption.errors import CaptionError
from keras_caption.images.photos import is_image_name
from keras_caption.library.history import lock, private_file
from keras_caption.library.names import PhotoNames, file_state
from keras_caption.library.records import TABLE, Reading, Version
from keras_caption.library.table_forms import COLUMNS, BadLine, JsonLines, Row, Spreadsheet
from keras_caption.metadata.stamps import UNWRITABLE, Stamp, checksum, one_line, without_keywords
from keras_caption.storage.files import PathLike, atomic_path, is_stream
from keras_caption.text.encodings import decode

logger = logging.getLogger(__name__)

SEPARATORS = {".csv": ",", ".tsv": "\t", ".jsonl": None}

_HEADER_BYTES = 64 * 1024
_PAUSE_AFTER_SAVING = 20  # times as long as it took to write the whole table
_CUT_CHARACTER = re.compile(rb"([\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")


class CaptionTable:
    """Rows by their photo's key. Changes wait for `save`, and yield to a person's meanwhile.

    Args:
        overwrite: Starts anew in a file that has nothing to do with photos.
        encoding: That of a table that a spreadsheet has saved as something other than UTF-8.
    """

    def __init__(self, path: PathLike, overwrite: bool = False, encoding: str | None = None):
        self.path = Path(path)
        self.names = PhotoNames(self.path.parent)
        self.rows: dict[str, Row] = {}
        self.wants_keywords = False  # Then it gets a column for them.
        self._overwrite = overwrite
        self._encoding = encoding
        self._changes: dict[str, tuple[dict | None, dict]] = {}  # the cells before, and new ones
        self._next_rewrite = 0.0
        self._data = bytearray()
        self._form: Spreadsheet | JsonLines
        self._all_rows: list[Row]
        self._load()

    @property
    def has_keywords(self) -> bool:
        return self.wants_keywords or self._form.has_keywords

    @functools.cached_property
    def _lock(self) -> BaseFileLock:
        return lock(self.path.parent, self.path.name)

    def read(self, key: str) -> Reading | None:
        return _reading(self.rows[key]) if key in self.rows else None

    def put(
        self, key: str, name: str, caption: Version, keywords: Sequence[str] | None, stamp: Stamp
    ) -> None:
        """Changes only the cells that must change."""
        held = self.read(key)
        cells: dict[str, Any] = {} if held else {"image": name}
        if not held or held.text != caption.text or held.may_be_cut_off:
            cells["caption"] = caption.text
        if not held or (caption.author == "model" and held.confidence != caption.confidence):
            cells["confidence"] = caption.confidence
        if keywords is not None and not (held and held.keywords == tuple(keywords)):
            cells["keywords"] = list(keywords)
        self._change(key, cells | {"written_by": stamp.author, "stamp": str(stamp)})

    def pictures(
        self, known: Mapping[str, str], namesakes: Callable[[str], set[str]]
    ) -> dict[str, str]:
        """The fingerprint of each row's photo: the `known` one, or else that in its stamp.

        A row from before a renaming is that of one of the `namesakes`, which had its name then.
        """
        self.refresh()
        found = {key: _stamped_picture(row) for key, row in self.rows.items()}
        for key, stamped in found.items():
            if known.get(key) not in (None, "", stamped) and stamped not in namesakes(key):
                found[key] = known[key]
        return found

    def move(self, moves: Mapping[str, str]) -> None:
        """Gives each new key the row of its old one."""
        if not moves:
            return
        for new, old in moves.items():
            self._change(old, {"image": self.names.name(new)})
        self.save()
        self._load(anew=True)

    def refresh(self) -> None:
        """Takes up what others have saved."""
        if file_state(self.path) == self._state:
            return
        changes, self._changes = self._changes, {}
        if not self.path.exists():
            raise CaptionError(
                f"{self.path} was moved or deleted. Run the command again with its new place."
            )
        self._load(anew=bool(changes))
        for key, (before, cells) in changes.items():
            if (self.rows[key].cells if key in self.rows else None) == before:
                self._change(key, cells)

    def save(self, at_once: bool = True) -> None:
        """Adds new rows to the file. Unless `at_once`, writing all of it anew may wait its turn."""
        if not self._changes or (not at_once and time.monotonic() < self._next_rewrite):
            return
        self.refresh()
        with self._lock:
            self.refresh()
            columns = [name for name in COLUMNS if self.has_keywords or name != "keywords"]
            if self._form.add_columns(columns):
                self._is_tidy = False
                for row in self._all_rows:
                    row.line = ""
                    if "keywords" not in row.cells and row.cells.get("stamp"):
                        # Its new, empty cell must not be taken for a removal.
                        row.cells["stamp"] = without_keywords(row.cells["stamp"])
            if self._is_tidy and all(before is None for before, _ in self._changes.values()):
                self._append([self.rows[key] for key in self._changes])
            else:
                start = time.monotonic()
                self._rewrite()
                self._next_rewrite = start + _PAUSE_AFTER_SAVING * (time.monotonic() - start)
            self._changes, self._state = {}, file_state(self.path)

    def _load(self, anew: bool = True) -> None:
        """Unless `anew`, a file that has only grown, as it does in a run, is read from its end."""
        state = file_state(self.path)
        data = self.path.read_bytes() if state else b""
        try:
            if not anew and self._is_tidy and data.startswith(self._data) and data.endswith(b"\n"):
                text = decode(data[len(self._data) :], self.path, "utf-8")
                rows = list(self._form.rows(text, self._data.count(b"\n")))
            else:
                form, text = self._parsed(data)
                rows = list(form.rows(text[len(form.head) :], form.head.count("\n")))
                self._form, self._all_rows, self.rows = form, [], {}
                self._is_tidy = text.endswith("\n") and data == text.encode(form.encoding)
        except BadLine as error:
            raise CaptionError(f"{self.path}, line {error.args[0]}: {error.args[1]}") from None
        self._state, self._data = state, bytearray(data)
        for row in rows:
            self._add(row)

    def _parsed(self, data: bytes) -> tuple[Spreadsheet | JsonLines, str]:
        """A table that is damaged is refused, and never replaced."""
        separator = SEPARATORS[self.path.suffix.lower()]
        new = Spreadsheet(separator) if separator else JsonLines()
        # Whatever the encoding, this much shows whether it is a table of photos.
        start = data[:_HEADER_BYTES].decode("ascii", "ignore").replace("\0", "")
        if "image" in start.lower() or not separator and start.lstrip().startswith("{"):
            if not separator or data.startswith(codecs.BOM_UTF8):  # as we write it
                text = decode(data[:-3] + _CUT_CHARACTER.sub(b"", data[-3:]), self.path, "utf-8")
            else:
                text = decode(data, self.path, self._encoding)
            if form := new.found_in(text):
                return form, text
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
        return new, ""

    def _add(self, row: Row) -> None:
        """Of several rows for one photo, the others are left as they are."""
        self._all_rows.append(row)
        name = row.cells["image"].strip()
        if name and not UNWRITABLE.search(name):
            key = self.names.key(row.cells["image"])
            if "?" in name and key in self.rows and not os.path.lexists(key):
                key += f"~{len(self._all_rows)}"  # Names that have lost their letters look alike.
            if key not in self.rows or _rank(row) > _rank(self.rows[key]):
                self.rows[key] = row

    def _change(self, key: str, cells: dict[str, Any]) -> None:
        row = self.rows.get(key)
        if row and all(row.cells.get(name) == value for name, value in cells.items()):
            return
        self._changes.setdefault(key, (dict(row.cells) if row else None, {}))[1].update(cells)
        if row:
            row.cells, row.line, row.may_be_cut_off = row.cells | cells, "", False
        else:
            self._add(Row(dict(cells)))

    def _lines(self, rows: Sequence[Row]) -> str:
        for row in rows:
            row.line = row.line or self._form.line(row.cells)
        return "".join(row.line for row in rows)

    def _append(self, rows: Sequence[Row]) -> None:
        """Whole or not at all, even on a full disk."""
        data = self._lines(rows).encode(errors="backslashreplace")
        with self.path.open("ab", buffering=0) as file:
            end, written = file.tell(), 0
            try:
                while written < len(data):
                    written += file.write(data[written:])
            except BaseException:
                file.truncate(end)
                raise
        self._data += data

    def _rewrite(self) -> None:
        """Leaves the file in UTF-8, with every cell as it was."""
        if self._data.decode(errors="ignore").encode() != self._data:
            # Its encoding may have been guessed wrongly, and the user's edits must outlast that.
            copy = private_file(
                self.path.parent, f"copy-{zlib.crc32(self._data):x}-{self.path.name}"
            )
            copy.write_bytes(self._data)
            logger.warning("%s is saved again as UTF-8. The file as it was is %s.", self.path, copy)
        text = self._form.head + self._lines(self._all_rows)
        data = text.encode(self._form.encoding, "backslashreplace")
        with atomic_path(self.path) as partial:
            partial.write_bytes(data)
            if file_state(self.path) != self._state:
                raise CaptionError(f"{self.path} was saved by another program just now. Try again.")
        self._data, self._is_tidy = bytearray(data), True


def check_table_name(path: PathLike) -> None:
    if Path(path).suffix.lower() not in SEPARATORS:
        raise CaptionError(f"--out must end in .csv, .tsv or .jsonl, but is {path}. Rename it.")
    if is_stream(path):
        raise CaptionError(
            f"{path} is a pipe or a device, so no run can carry on from it. Use --json."
        )


def _reading(row: Row) -> Reading:
    cells = row.cells
    stamp = Stamp.parse(str(cells.get("stamp")))
    written_by = str(cells.get("written_by") or "").strip().lower()
    words = cells.get("keywords")
    return Reading(
        TABLE,
        one_line(cells["caption"] or ""),
        stamp,
        None if words is None else tuple(filter(None, (one_line(str(word)) for word in words))),
        # Version 1 had no stamps, and always a confidence if the model gave one.
        author="person" if cells.get("stamp") == "" and not cells.get("confidence") else "unknown",
        confidence=_confidence(cells.get("confidence")),
        is_accepted=written_by == "person" and not (stamp and stamp.author == "person"),
        may_be_cut_off=row.may_be_cut_off,
    )


def _stamped_picture(row: Row) -> str:
    return stamp.photo if (stamp := Stamp.parse(str(row.cells.get("stamp")))) else ""


def _rank(row: Row) -> int:
    """An edit comes before a person's stamped row, that before a new row, and the model's last."""
    reading = _reading(row)
    if reading.stamp is None:
        return 1
    if reading.stamp.text != checksum(reading.text or ""):
        return 3
    return 0 if reading.stamp.author == "model" else 2


def _confidence(cell: object) -> float | None:
    """A cell in which the user wrote something else has no confidence."""
    try:
        number = float(str(cell).replace(",", "."))
    except ValueError:
        return None
    return number if 0 <= number <= 1 else None
