"""Standard output that is full, closed by its reader, or unable to spell a caption."""

from __future__ import annotations

import codecs
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from keras_caption.errors import CaptionError


@contextmanager
def checked_standard_output() -> Iterator[None]:
    """Reports a failed write here, where Python would only mention it as it shuts down."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # ASCII means that no locale was set. File names keep their bytes in any encoding.
        is_ascii = codecs.lookup(sys.stdout.encoding).name == "ascii"
        errors = "surrogateescape" if sys.stdout.errors == "strict" else sys.stdout.errors
        sys.stdout.reconfigure(encoding="utf-8" if is_ascii else None, errors=errors)
    try:
        yield
    except UnicodeEncodeError as error:
        raise CaptionError(
            f"{error.object[error.start : error.end]!a} cannot be written in {error.encoding}. "
            "Set PYTHONUTF8=1 or use a UTF-8 locale, then run the command again."
        ) from None
    finally:
        _flush()


def _flush() -> None:
    try:
        print(end="", flush=True)
    except OSError as error:
        # What is still buffered must go somewhere, or the shutdown fails on it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise CaptionError(
            f"Cannot write to standard output: {error.strerror}. Free some space or send it "
            "elsewhere, then run the command again."
        ) from None
