"""The one place where a user's bytes become text."""

from __future__ import annotations

import gzip
import io
import logging
import re
import zlib
from pathlib import Path

from bs4.dammit import UnicodeDammit

from keras_caption.errors import CaptionError
from keras_caption.readers.schema import NotAnnotations

logger = logging.getLogger(__name__)

MAX_ANNOTATION_BYTES = 500 * 10**6

# No editor or spreadsheet of today writes these. They would only win short files by accident.
_NEVER_GUESSED = (
    *("macroman", "maclatin2", "maciceland", "macturkish", "cp1006", "hp-roman8", "cp437", "cp850"),
    *(f"iso8859-{part}" for part in (3, 4, 10, 13, 14, 16)),
)
_GZIP = b"\x1f\x8b"


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text. The file may be gzipped."""
    return decode(_read_bytes(path), path, encoding)


def decode(data: bytes, source: object, encoding: str | None = None) -> str:
    """Text with `\\n` line ends and no byte-order mark. Messages call the bytes `source`."""
    used = (
        encoding
        or (
            UnicodeDammit(data, user_encodings=["utf-8"], exclude_encodings=_NEVER_GUESSED)
        ).original_encoding
    )
    try:
        text = data.decode(used or "utf-8")
    except LookupError:
        raise CaptionError(f"--encoding {used} is unknown. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise (CaptionError if encoding else NotAnnotations)(
            f"{source}, line {line}: not {used} text. Save it as UTF-8, or name its encoding, as "
            "in --encoding cp1252."
        ) from None
    if not encoding and used and not used.startswith("utf"):
        start = match.start() if (match := re.search(r"[^\x00-\x7f]", text)) else 0
        logger.warning(
            "%s is not Unicode and was read as %s. If %r looks wrong, name the right --encoding.",
            *(source, used, text[max(0, start - 15) : start + 25]),
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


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
