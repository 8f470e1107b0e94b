"""Annotation files as text."""

from __future__ import annotations

import codecs
import gzip
import io
import logging
import re
import zlib
from pathlib import Path

import chardet

from keras_caption.errors import CaptionError
from keras_caption.readers.schema import NotAnnotations

logger = logging.getLogger(__name__)

MAX_ANNOTATION_BYTES = 500 * 10**6

# What editors and spreadsheets write. Rarer candidates only win short files by accident.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030", "big5"),
)
_GZIP = b"\x1f\x8b"
_NAME_THE_ENCODING = "Save it as UTF-8, or name its encoding, as in --encoding cp1252."


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text with `\\n` line ends and no byte-order mark. It may be gzipped."""
    return decoded(_read_bytes(path), path, encoding)


def decoded(data: bytes, path: Path, encoding: str | None) -> str:
    used = encoding or _guess_encoding(data)
    if not used:
        raise NotAnnotations(
            f"{path} is not text, nor any other format that is read. Export its content as CSV. "
            "If it is text after all, name its --encoding."
        )
    try:
        text = data.decode(used)
    except LookupError:
        raise CaptionError(f"--encoding {used} is unknown. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise CaptionError(f"{path}, line {line}: not {used} text. {_NAME_THE_ENCODING}") from None
    if not encoding and not codecs.lookup(used).name.startswith(("utf", "ascii")):
        _report_guess(path, used, text)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _guess_encoding(data: bytes) -> str | None:
    if data.isascii() and b"\0" not in data:  # A set may have a million files of one line.
        return "ascii"
    if tuple(map(int, chardet.__version__.split(".")[:2])) >= (7, 7):
        found = chardet.detect_all(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
        # A lone é ties with Mac Roman's È, which is far rarer.
        return max(found, key=lambda f: (f["confidence"], f["encoding"] != "MacRoman"))["encoding"]
    # Colab's chardet is slow, takes no list, and mistakes short UTF-8 for a code page.
    if b"\0" not in data and data.decode(errors="ignore").encode() == data:
        return "utf-8"
    return chardet.detect(data[: 2**20])["encoding"]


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


def _report_guess(path: Path, encoding: str, text: str) -> None:
    start = match.start() if (match := re.search(r"[^\x00-\x7f]", text)) else 0
    logger.warning(
        "%s is not Unicode and was read as %s. If %r looks wrong, name the right --encoding.",
        *(path, encoding, text[max(0, start - 15) : start + 25]),
    )
