"""Writing files so that an interruption leaves either the old one or the whole new one."""

from __future__ import annotations

import logging
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import platformdirs

from keras_caption.errors import CaptionError

PathLike = str | os.PathLike[str]

LOCK_FILE = ".lock"

_PRIVATE = 0o700
_PARTIAL_PREFIX = ".partial-"
_PARTIAL_NAME = re.compile(rf"{re.escape(_PARTIAL_PREFIX)}[0-9a-f]{{8}}(\.\w+){{0,2}}")


def cache_folder(kind: str) -> Path:
    """The folder of one kind of cached files, which only its owner can read.

    `KERAS_CAPTION_CACHE` moves all of them. It may name a folder that has other uses, such as
    /tmp, so that one's own permissions are left alone.
    """
    chosen = os.environ.get("KERAS_CAPTION_CACHE")
    root = Path(chosen or platformdirs.user_cache_dir("keras-caption"))
    for folder in (root, root / kind):
        with suppress(OSError):  # Whatever writes there will say so, and reading may still work.
            folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
            if folder != root or not chosen:  # An earlier release left it open to all.
                folder.chmod(_PRIVATE)
    return root / kind


def is_stream(path: PathLike) -> bool:
    """Whether a path is written into and never replaced: a pipe, a terminal or /dev/null."""
    try:
        found = Path(path).stat()
    except OSError:
        return False
    except ValueError:  # Every output is asked this first.
        raise CaptionError(
            f"Cannot write {os.fspath(path)!r}: no file's name can hold all of those characters. "
            "Choose another name."
        ) from None
    is_device = stat.S_ISCHR(found.st_mode) or stat.S_ISFIFO(found.st_mode)
    return is_device or _standard_descriptor(found) is not None


@contextmanager
def atomic_path(target: PathLike) -> Iterator[Path]:
    """Yields a temporary name for a file or folder, which becomes `target` on success.

    A link stays a link, and the file that it leads to is replaced. A stream is written into.
    """
    # The suffix stays, as writers choose their format by it.
    name = f"{_PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}{_suffix(Path(target))}"
    if is_stream(target):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, name)
            _pour(Path(folder, name), Path(target))
        return
    target = Path(os.path.realpath(target))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(name)
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            _copy_ownership(target, partial)
        partial.replace(target)
    finally:
        _remove(partial)


def write_text(target: PathLike, text: str) -> None:
    with atomic_path(target) as partial:
        partial.write_text(text, encoding="utf-8")


def partial_files(folder: PathLike) -> list[Path]:
    """What `atomic_path` is writing in a folder, or was when its process was killed."""
    found = Path(folder).glob(f"{_PARTIAL_PREFIX}*")
    return [path for path in found if _PARTIAL_NAME.fullmatch(path.name)]


@contextmanager
def locked(folder: PathLike, wait: bool = False) -> Iterator[None]:
    """Claims a folder for this process and clears what a killed one left half-written."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        if not wait:
            raise CaptionError(
                f"Another process is writing to {folder}. Wait for it, or use another folder."
            ) from None
        logging.getLogger(__name__).warning("Waiting for the process that writes to %s.", folder)
        lock.acquire(timeout=-1)
    try:
        for leftover in partial_files(folder):
            _remove(leftover)
        yield
    finally:
        lock.release()


def _copy_ownership(old: Path, new: Path) -> None:
    with suppress(OSError):  # There is no old file, or its disk has no permissions.
        found = old.stat()
        for owner in (-1, found.st_uid):  # Only root gives a file away, but others keep its group.
            with suppress(OSError):
                os.chown(new, owner, found.st_gid)
        new.chmod(stat.S_IMODE(found.st_mode))


def _standard_descriptor(file: os.stat_result) -> int | None:
    """Finds /dev/stdout even where the shell has sent it to an ordinary file."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(file, os.fstat(descriptor)):
                return descriptor
    return None


def _pour(source: Path, stream: Path) -> None:
    descriptor = _standard_descriptor(stream.stat())
    sink = stream.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")
    with sink, source.open("rb") as content:
        shutil.copyfileobj(content, sink)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _suffix(path: Path) -> str:
    return ".weights.h5" if path.name.endswith(".weights.h5") else path.suffix
