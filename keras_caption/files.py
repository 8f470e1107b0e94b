"""Writing files so that an interruption leaves either the old one or the whole new one."""

from __future__ import annotations

import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from keras_caption.errors import CaptionError

PathLike = str | os.PathLike[str]

_PARTIAL_PREFIX = ".partial-"


def cache_folder() -> Path:
    """Where prepared sources and features are kept; `KERAS_CAPTION_CACHE` moves it."""
    return Path(
        os.environ.get("KERAS_CAPTION_CACHE") or platformdirs.user_cache_dir("keras-caption")
    )


@contextmanager
def atomic_path(target: PathLike) -> Iterator[Path]:
    """Yields a temporary name for a file or folder, which becomes `target` on success."""
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    # The suffix stays, as writers choose their format by it.
    partial = target.with_name(f"{_PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}{target.suffix}")
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
        partial.replace(target)
    finally:
        _remove(partial)


def write_text(target: PathLike, text: str) -> None:
    with atomic_path(target) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def locked(folder: PathLike, wait: bool = False) -> Iterator[None]:
    """Claims a folder for this process and clears what a killed one left half-written."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", timeout=0)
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
        for leftover in folder.glob(f"{_PARTIAL_PREFIX}*"):
            _remove(leftover)
        yield
    finally:
        lock.release()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
