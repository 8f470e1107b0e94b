"""The hidden folder in which an export is made and checked before it takes its place."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from keras_caption.errors import CaptionError

_PREFIX, _EXPORT, _LOCK = ".partial-", "export", ".lock"
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """Yields an empty folder below `parent`, under a name that a server takes for no version."""
    made = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(parent)
        with (
            tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as hidden,
            filelock.FileLock(Path(hidden, _LOCK)),
        ):
            Path(hidden, _EXPORT).mkdir()
            yield Path(hidden, _EXPORT)
    except Exception as error:  # TensorFlow has errors of its own, with the system's words in them.
        reason = next((words for words in _NO_ROOM if words in str(error)), None)
        if reason is None or isinstance(error, CaptionError):
            raise
        raise CaptionError(
            f"The export could not be written: {reason}. Make room in {parent} and in "
            f"{tempfile.gettempdir()} (TMPDIR moves it), then export again."
        ) from error
    finally:
        with suppress(OSError):  # They are empty only if the export failed.
            for folder in made:
                folder.rmdir()


def _clear_abandoned(parent: Path) -> None:
    """A killed export cannot clean up, but it lets go of its lock."""
    for export in parent.glob(f"{_PREFIX}*/{_EXPORT}"):
        with suppress(OSError), filelock.FileLock(export.with_name(_LOCK), timeout=0):
            shutil.rmtree(export.parent)
