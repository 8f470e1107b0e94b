"""The records of a library's photos, in hidden files that only their owner can read.

A table has its history beside it, and sidecars have theirs in their own folder. So it goes wherever
they are moved or copied. A history file has a line of JSON for each change, and the lines of one
photo add up to its record. Two programs can therefore add to it at once.
"""

from __future__ import annotations

import functools
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import filelock

from keras_caption.errors import CaptionError
from keras_caption.library.names import PhotoNames, changed_at, file_state
from keras_caption.library.records import PHOTO, TABLE, Keyword, LastSeen, Record, Version
from keras_caption.storage.files import atomic_path

HISTORY_FOLDER = ".keras-caption"
SIDECARS = "sidecars"  # names their history, as a table's own name does its history
FORMAT_VERSION = 1

_START = '{"image": '
_PICTURE = re.compile(r'", "photo": "(\w+)", "file": "([^"]*)"')
_name_at = json.JSONDecoder().raw_decode


def private_file(folder: Path, name: str) -> Path:
    """A path in the folder's hidden folder, which is made unless `folder` itself has gone."""
    hidden = folder / HISTORY_FOLDER
    with suppress(FileExistsError):
        hidden.mkdir(0o700)
        if (mode := folder.stat().st_mode) & 0o022:  # Other users may keep their tables here too.
            with suppress(OSError):
                hidden.chmod(stat.S_IMODE(mode))
        (hidden / ".gitignore").touch(0o600)
        (hidden / ".gitignore").write_text("*\n")
    with suppress(FileExistsError):
        (hidden / name).touch(0o600, exist_ok=False)
    return hidden / name


def lock(folder: Path, name: str) -> filelock.BaseFileLock:
    return filelock.FileLock(private_file(folder, f"{name[-60:]}.lock"), mode=0o600)


def history_owners(folder: Path) -> list[Path]:
    """What the histories in a folder are named after: tables, which may be gone, and `SIDECARS`."""
    return [folder / file.stem for file in sorted((folder / HISTORY_FOLDER).glob("*.jsonl"))]


class History:
    """Finds a photo by its key (see `PhotoNames`), in the table's file or that of its folder."""

    def __init__(self, table: Path | None = None):
        self._table = _File(table.parent, table.name) if table else None
        self._files: dict[str, _File] = {"": self._table} if self._table else {}

    def open(self, keys: Iterable[str]) -> None:
        """Opens the files of these photos' folders, and of those above, where they once were."""
        for folder in {os.path.dirname(key) for key in keys}:  # noqa: PTH120
            for key in (os.path.join(folder, "_"), folder):  # noqa: PTH118
                self._file(key)

    def get(self, key: str, refresh: bool = True) -> Record:
        file = self._file(key)
        if refresh:
            file.refresh()
        return file.record(key)

    def last_line(self, key: str) -> str:
        """Changes whenever the record does, and is far quicker to get."""
        return self._file(key).lines.get(key, ("",))[-1]

    def changed_at(self, key: str) -> int:
        """When its file had last changed as we opened it, in nanoseconds."""
        return self._file(key).changed_at

    def put(self, key: str, record: Record) -> None:
        self._file(key).append(key, record)

    def refresh(self) -> None:
        for file in self._files.values():
            file.refresh()

    def photos(self) -> list[str]:
        """The keys of the table, or of the folders that have been asked for."""
        return [key for file in self._files.values() for key in file.lines]

    def pictures(self) -> dict[str, tuple[str, str]]:
        """Each key's `Record.photo` and `Record.file`, without parsing the rest."""
        self.refresh()
        found = ((key, _PICTURE.search(self.last_line(key))) for key in self.photos())
        return {key: (each[1], each[2]) if each else ("", "") for key, each in found}

    def move(self, moves: Mapping[str, str]) -> None:
        """Gives each new key the record of its old one. Sidecars may have stayed behind."""
        before = {key: self.get(key) for key in (*moves, *moves.values())}
        after = {key: Record() for key in before} | {new: before[old] for new, old in moves.items()}
        left = {
            key: {
                place: seen
                for place, seen in record.last_seen.items()
                if place not in (TABLE, PHOTO)
            }
            for key, record in before.items()
        }
        for key, record in after.items():
            record.last_seen |= left[key]
        namesakes = {key: {*old.namesakes, old.photo} for key, old in before.items()}
        for key, record in after.items():  # An old copy of the table has the old names.
            record.namesakes = (
                namesakes[key] - {"", record.photo} if os.path.lexists(key) else set()
            )
        for file in dict.fromkeys(map(self._file, after)):  # The new places come first.
            file.rewrite({key: new for key, new in after.items() if self._file(key) is file})

    def tidy(self, edit: Callable[[str, Record], Record], always: bool = False) -> None:
        """Leaves one line for each photo, as `edit` returns it. An empty record gets none."""
        for file in self._files.values():
            file.refresh()
            is_untidy = any(len(v) > 1 or not os.path.lexists(k) for k, v in file.lines.items())
            if file.lines and (always or is_untidy):
                file.rewrite({}, edit, always)

    def _file(self, key: str) -> _File:
        folder = "" if self._table else os.path.dirname(key)  # noqa: PTH120 - quicker
        if folder not in self._files:
            self._files[folder] = _File(Path(folder), SIDECARS)
        return self._files[folder]


class _File:
    def __init__(self, folder: Path, name: str):
        self._folder, self._name = folder, f"{name}.jsonl"
        self._path = folder / HISTORY_FOLDER / self._name
        self._names = PhotoNames(folder)
        self.lines: dict[str, list[str]] = {}
        self._state = self._header = ""
        self._bytes_read = 0
        self.changed_at = changed_at(file_state(self._path))
        self.refresh()

    def record(self, key: str) -> Record:
        record = Record()
        for line in self.lines.get(key, ()):
            with suppress(ValueError, TypeError, AttributeError):  # A crash has cut it off.
                record.update(_parsed(line))
        return record

    def refresh(self) -> None:
        """Reads the lines that have been added, or all of them if the file was written anew."""
        if (state := file_state(self._path)) == self._state:
            return
        header, data = "", b""
        try:
            with suppress(FileNotFoundError, NotADirectoryError), self._path.open("rb") as file:
                header = file.readline().decode(errors="replace")
                file.seek(self._bytes_read if header == self._header else 0)
                data = file.read()
        except OSError as error:
            if self._name != f"{SIDECARS}.jsonl":  # Another user's sidecars can still be read.
                raise CaptionError(
                    f"{self._path} cannot be read ({error.strerror}). It holds the table's "
                    "history. Ask its owner to let you write it, or choose another --out."
                ) from None
        if header != self._header:
            self._check_version(header)
            self.lines, self._bytes_read = {}, 0
        *lines, unfinished = data.split(b"\n")
        for line in (each.decode(errors="replace") for each in lines):
            with suppress(ValueError, AttributeError):
                if line.startswith(_START) and line.endswith("}"):
                    key = self._names.key(_name_at(line, len(_START))[0])
                    self.lines.setdefault(key, []).append(line)
        self._bytes_read += len(data) - len(unfinished)
        self._state, self._header = state, header

    def append(self, key: str, record: Record) -> None:
        line = _line(self._names.name(key), record)
        if [line] == self.lines.get(key, [])[-1:] or record == (held := self.record(key)):
            return
        new = record.versions.keys() - held.versions.keys()
        with self._lock, open(self._path, "ab+", opener=_privately) as file:
            file.seek(max(0, file.tell() - 1))
            start = {b"": _header(), b"\n": ""}.get(file.read(1), "\n")
            file.write(f"{start}{line}\n".encode(errors="backslashreplace"))
            if any(record.versions[each].author != "model" for each in new):
                file.flush()
                os.fsync(file.fileno())
        self.refresh()

    def rewrite(
        self,
        records: Mapping[str, Record],
        edit: Callable[[str, Record], Record] = lambda _, record: record,
        always: bool = False,
    ) -> None:
        with self._lock:
            self.refresh()
            lines = []
            for key in {**self.lines, **records}:
                held = self.lines.get(key, [])
                if key not in records and len(held) == 1 and not always and os.path.lexists(key):
                    lines += held
                elif (record := edit(key, records.get(key) or self.record(key))) != Record():
                    lines.append(_line(self._names.name(key), record))
            if [[line] for line in lines] != list(self.lines.values()):
                text = _header() + "".join(f"{line}\n" for line in lines)
                with atomic_path(private_file(self._folder, self._name)) as partial:
                    partial.write_bytes(text.encode(errors="backslashreplace"))
        self.refresh()

    @functools.cached_property
    def _lock(self) -> filelock.BaseFileLock:
        return lock(self._folder, self._name)

    def _check_version(self, header: str) -> None:
        with suppress(ValueError, TypeError, KeyError):
            if json.loads(header)["version"] > FORMAT_VERSION:
                raise CaptionError(f"{self._path} is from a later release. Upgrade keras-caption.")


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _header() -> str:
    """Its random part tells a file that was written anew from one that has only grown."""
    return json.dumps({"version": FORMAT_VERSION, "copy": os.urandom(4).hex()}) + "\n"


def _line(name: str, record: Record) -> str:
    fields = {key: value for key, value in vars(record).items() if value}
    fields |= {key: [*fields[key].values()] for key in ("versions", "keywords") if key in fields}
    return json.dumps({"image": name, **fields}, ensure_ascii=False, default=sorted)


def _parsed(line: str) -> Record:
    fields = json.loads(line)
    del fields["image"]
    record = Record(**fields)
    record.versions = {each[0]: Version(*each) for each in fields.get("versions", ())}
    record.keywords = {each[1].casefold(): Keyword(*each) for each in fields.get("keywords", ())}
    record.last_seen = {place: LastSeen(*each) for place, each in record.last_seen.items()}
    record.replaced, record.sidecar_options = set(record.replaced), set(record.sidecar_options)
    record.namesakes = set(record.namesakes)
    return record
