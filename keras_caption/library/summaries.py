"""The store of photos' summaries, by which a photo is encoded once. Loads no TensorFlow.

Each encoder has one SQLite file in the cache. The store is only ever a shortcut: a damaged one is
begun anew, and one that cannot be written costs time but no result. A summary can be captioned, so
it is as private as its photo: only the owner reads the file, and deleted photos are forgotten.
"""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import sqlite3
import stat
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from keras_caption.storage.files import PathLike, cache_folder

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1  # It also changes when photos are decoded to other pixels.

# Without waiting for the disk, a commit for each photo is cheap, and a killed run loses nothing.
_SCHEMA = """
PRAGMA page_size = 32768;
PRAGMA synchronous = OFF;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS photos (
    folder BLOB, name BLOB, stamp INTEGER, digest BLOB, exact INTEGER, checksum BLOB, summary BLOB,
    PRIMARY KEY (folder, name)
);
CREATE INDEX IF NOT EXISTS by_content ON photos (digest, exact);
CREATE TABLE IF NOT EXISTS disks (folder BLOB PRIMARY KEY, mount_point BLOB);
"""
_SAME_CONTENT = """
SELECT folder, name FROM photos
WHERE digest = (SELECT digest FROM photos WHERE folder = ? AND name = ?)
"""
_SEPARATOR = os.fsencode(os.sep)
_FLOAT = np.dtype("<f4")
_DAMAGE = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_PATIENCE_SECONDS = 30
_ROWS_AT_ONCE = 256


class PhotoFile(NamedTuple):
    """A file as it was when it was looked up."""

    path: Path
    stamp: int  # tells cheaply that a file is unchanged
    digest: bytes  # of the content, by which a moved, copied or touched photo is known again
    summary: np.ndarray | None = None


class SummaryStore:
    """Threads and processes can share one.

    Args:
        exact: Whether this user's summaries are exact. It then takes no quantised ones, so that its
            results do not depend on what ran before.
    """

    def __init__(self, fingerprint: str, exact: bool):
        self.path = cache_folder("summaries") / f"v{FORMAT_VERSION}-{fingerprint}.sqlite"
        self._folders_noted: set[bytes] = set()
        self._exact = exact
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._rebuilt = False
        self._writable = True

    def look_up(self, photo: Path) -> PhotoFile | None:
        """None for what cannot be stored: a pipe, or a file that cannot be read."""
        if (stamp := _stamp(photo)) is None:
            return None
        rows = self._run(
            "SELECT digest, checksum, summary FROM photos "
            "WHERE folder = ? AND name = ? AND stamp = ? AND exact >= ?",
            (*_place(photo), stamp, self._exact),
        )
        for digest, checksum, summary in rows:
            if _is_whole(summary, checksum):
                return PhotoFile(photo, stamp, digest, np.frombuffer(summary, _FLOAT))
        try:
            entry = PhotoFile(photo, stamp, content_digest(photo))
        except OSError:
            return None
        rows = self._run(
            "SELECT exact, checksum, summary FROM photos "
            "WHERE digest = ? AND exact >= ? ORDER BY exact DESC LIMIT 1",
            (entry.digest, self._exact),
        )
        for exact, checksum, summary in rows:
            if _is_whole(summary, checksum):
                self._write(entry, exact, summary)
                return entry._replace(summary=np.frombuffer(summary, _FLOAT))
        return entry

    def add(self, entry: PhotoFile, summary: np.ndarray) -> None:
        self._write(entry, self._exact, summary.astype(_FLOAT).tobytes())

    def unchanged(self, photos: Iterable[str]) -> Iterator[tuple[list[str], np.ndarray]]:
        """In bulk: the photos that are known at their path, with their summaries, in batches."""
        stamps = {photo: _stamp(photo) for photo in photos}
        folders: dict[str, dict[bytes, str]] = defaultdict(dict)
        for photo in stamps:
            folder, separator, name = photo.rpartition(os.sep)
            folders[folder + separator][os.fsencode(name)] = photo
        for folder, by_name in folders.items():
            real, names = _real(folder), sorted(by_name)
            for start in range(0, len(names), _ROWS_AT_ONCE):
                batch = names[start : start + _ROWS_AT_ONCE]
                rows = self._run(
                    "SELECT name, stamp, checksum, summary FROM photos "
                    "WHERE folder = ? AND name BETWEEN ? AND ? AND exact >= ?",
                    (real, batch[0], batch[-1], self._exact),
                )
                found = {
                    path: summary
                    for name, stamp, checksum, summary in rows
                    if (path := by_name.get(name))
                    and stamps[path] == stamp
                    and _is_whole(summary, checksum)
                }
                if found:
                    values = np.frombuffer(b"".join(found.values()), _FLOAT)
                    yield list(found), values.reshape(len(found), -1)

    def forget_deleted(self, trees: Sequence[bytes], photos: Mapping[bytes, set[bytes]]) -> None:
        """Removes the deleted photos that were in a tree, or in a folder that `photos` lists.

        Args:
            trees: Real paths of folders, each ending in a separator.
            photos: The names of the photos that exist, by the real path of their folder.
        """
        deleted = [
            (folder, name)
            for (folder,) in self._run("SELECT DISTINCT folder FROM photos", ())
            if folder in photos or (folder + _SEPARATOR).startswith(tuple(trees))
            for (name,) in self._run("SELECT name FROM photos WHERE folder = ?", (folder,))
            if name not in photos.get(folder, ()) and self._is_deleted(folder, name)
        ]
        if not deleted:
            return
        # A photo that only moved is stored at its new place first, or it would be encoded again.
        deleted_names = {name for _, name in deleted}
        for folder, names in photos.items():
            for name in names & deleted_names:
                self.look_up(Path(os.fsdecode(folder + _SEPARATOR + name)))
        for place in deleted:
            # No run may ever come to the places from which the photo was moved earlier.
            for copy in self._run(_SAME_CONTENT, place):
                if self._is_deleted(*copy):
                    self._run("DELETE FROM photos WHERE folder = ? AND name = ?", copy)
        self._run("DELETE FROM disks WHERE folder NOT IN (SELECT folder FROM photos)", ())
        self._run("VACUUM", ())  # Until then, stale copies of a row can stay in the file's bytes.

    def _is_deleted(self, folder: bytes, name: bytes) -> bool:
        """Whether a photo is missing although the disk that it was on is there."""
        try:
            os.lstat(folder + _SEPARATOR + name)
        except (FileNotFoundError, NotADirectoryError):
            for (disk,) in self._run("SELECT mount_point FROM disks WHERE folder = ?", (folder,)):
                return os.path.ismount(disk)
            return not _ends_in_an_empty_folder(Path(os.fsdecode(folder)))
        except OSError:  # A server that does not answer, or a folder that we may not read.
            return False
        return False

    def _write(self, entry: PhotoFile, exact: bool, summary: bytes) -> None:
        if self._writable and _stamp(entry.path) == entry.stamp:  # It may have changed meanwhile.
            checksum, (folder, name) = xxhash.xxh3_64_digest(summary), _place(entry.path)
            if folder not in self._folders_noted:
                self._folders_noted.add(folder)
                self._run("INSERT OR REPLACE INTO disks VALUES (?, ?)", (folder, _disk_of(folder)))
            self._run(
                "INSERT OR REPLACE INTO photos VALUES (?, ?, ?, ?, ?, ?, ?)",
                (folder, name, entry.stamp, entry.digest, exact, checksum, summary),
            )

    def _run(self, statement: str, values: Sequence[Any]) -> list[Any]:
        """The rows that it gives, or none if the store fails."""
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                return self._connection.execute(statement, values).fetchall()
            except (sqlite3.Error, OSError, UnicodeError) as error:
                self._recover(error)
                return []

    def _connect(self) -> sqlite3.Connection:
        patience = _PATIENCE_SECONDS if self._writable else 0
        connection = sqlite3.connect(
            self.path, patience, isolation_level=None, check_same_thread=False
        )
        with suppress(OSError):  # A store that is read-only, or another user's, is still read.
            self.path.chmod(0o600)
        try:
            connection.executescript(_SCHEMA)
        except BaseException:
            connection.close()
            raise
        weakref.finalize(self, connection.close)
        return connection

    def _recover(self, error: Exception) -> None:
        """Rebuilds a damaged store once. After other failures, it only reads, without waiting."""
        if self._connection:
            self._connection.close()
            self._connection = None
        if _is_damage(error) and not self._rebuilt:
            logger.warning("%s was damaged, so its photos are encoded again.", self.path)
            self._rebuilt = True
            with suppress(OSError):  # Then the next statement fails too, and says so.
                self.path.unlink()
        elif self._writable:
            self._writable = False
            logger.warning(
                "New summaries cannot be kept in %s (%s), so the next run encodes those photos "
                "again. KERAS_CAPTION_CACHE moves the cache.",
                *(self.path, getattr(error, "strerror", None) or error),
            )


class Seen(NamedTuple):
    """A photo on its way to its features. It has pixels only if it must be encoded."""

    entry: PhotoFile | None
    pixels: np.ndarray | None = None


class EncodeOnce(NamedTuple):
    """An encoder behind the store. One that gives a grid adds to it, but needs more than it has."""

    store: SummaryStore
    decode: Callable[[Path], np.ndarray]
    encode: Callable[[np.ndarray], np.ndarray]  # pixels to packed features, for a batch
    has_grid: bool

    def knows(self, photo: Path) -> bool:
        return not self.has_grid and _has_summary(self.store.look_up(photo))

    def read(self, photo: Path) -> Seen:
        entry = self.store.look_up(photo)
        if _has_summary(entry) and not self.has_grid:
            return Seen(entry)
        return Seen(entry, self.decode(photo))

    def features(self, photos: Sequence[Seen]) -> np.ndarray:
        """Packed: `[photos, 1 + locations, channels]`."""
        new = [pixels for _, pixels in photos if pixels is not None]
        encoded, rows = iter(self.encode(np.stack(new)) if new else ()), []
        for entry, _ in photos:
            stored = entry.summary if entry else None
            rows.append(next(encoded) if stored is None or self.has_grid else stored[None])
            if entry and stored is None:
                self.store.add(entry, rows[-1][0])
        return np.stack(rows)


def forget_deleted(paths: PathLike | Iterable[PathLike], photos: Iterable[PathLike] = ()) -> None:
    """Ends a run over `paths`, in which `photos` were found: every store forgets those deleted."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    trees = [_real(each).rstrip(_SEPARATOR) + _SEPARATOR for each in filter(os.path.isdir, paths)]
    by_folder: dict[bytes, set[bytes]] = defaultdict(set)
    real = functools.cache(_real)
    for photo in map(os.fsencode, photos):
        folder, separator, name = photo.rpartition(_SEPARATOR)
        by_folder[real(folder + separator)].add(name)
    for path in cache_folder("summaries").glob(f"v{FORMAT_VERSION}-*.sqlite"):
        SummaryStore(path.stem.partition("-")[2], exact=False).forget_deleted(trees, by_folder)


def content_digest(path: Path) -> bytes:
    """Not proof against forgery, but as quick as reading the file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).digest()


def _has_summary(entry: PhotoFile | None) -> bool:
    return entry is not None and entry.summary is not None


def _stamp(photo: str | Path) -> int | None:
    """Editors can put the modification time back, but not the time of the last change."""
    try:
        found = os.stat(photo)  # noqa: PTH116 - a Path for each photo would take longer than this
    except (OSError, ValueError):
        return None
    is_file = stat.S_ISREG(found.st_mode)
    return hash((found.st_size, found.st_mtime_ns, found.st_ctime_ns)) if is_file else None


def _place(photo: Path) -> tuple[bytes, bytes]:
    return _real(photo.parent), os.fsencode(photo.name)


def _real(folder: PathLike | bytes) -> bytes:
    return os.fsencode(os.path.realpath(folder))


def _disk_of(folder: bytes) -> bytes:
    path = Path(os.fsdecode(folder))
    return os.fsencode(next(filter(os.path.ismount, (path, *path.parents)), path.anchor))


def _ends_in_an_empty_folder(folder: Path) -> bool:
    """As a path does whose disk is unplugged. Release 0.4 did not note which disk it was."""
    try:
        return not any(next(filter(Path.is_dir, (folder, *folder.parents))).iterdir())
    except OSError:
        return True


def _is_whole(summary: object, checksum: object) -> bool:
    """SQLite checks its own structure, but not the values."""
    return isinstance(summary, bytes) and xxhash.xxh3_64_digest(summary) == checksum


def _is_damage(error: Exception) -> bool:
    """Python's own errors have no code. They come from bytes that it took for text."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    return not isinstance(error, OSError) and code & 0xFF in _DAMAGE
