"""Annotation files as text."""

from __future__ import annotations

import gzip
import io
import zlib
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.readers.schema import NotAnnotations
from keras_caption.text.encodings import decode

MAX_ANNOTATION_BYTES = 500 * 10**6

_GZIP = b"\x1f\x8b"


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text. The file may be gzipped."""
    data = _read_bytes(path)
    try:
        return decode(data, path, encoding)
    except CaptionError as error:  # Among a folder's files, one that is no text stops nothing.
        raise (error if encoding else NotAnnotations(error)) from None


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size <= MAX_ANNOTATION_BYTES:
            data = path.read_bytes()
            if data.startswith(_GZIP):
                data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_ANNOTATION_BYTES + 1)
            if len(data) <= MAX_ANNOTATION_BYTES:
                return data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CaptionError(f"{path} is cut off or damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise CaptionError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    raise CaptionError(
        f"{path} has more than {MAX_ANNOTATION_BYTES // 10**6} MB, the limit for an annotation "
        "file. Divide it into several files in one folder."
    )
