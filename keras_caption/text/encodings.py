"""The one place where a user's bytes become text."""

from __future__ import annotations

import logging
import re

from bs4.dammit import UnicodeDammit

from keras_caption.errors import CaptionError

logger = logging.getLogger(__name__)

# No editor or spreadsheet of today writes these. They would only win short files by accident.
_NEVER_GUESSED = (
    *("macroman", "maclatin2", "maciceland", "macturkish", "cp1006", "hp-roman8", "cp437", "cp850"),
    *(f"iso8859-{part}" for part in (3, 4, 10, 13, 14, 16)),
)


def guessed_encoding(data: bytes) -> str:
    """That of the byte-order mark, or UTF-8 if the bytes are valid as such, or else a guess."""
    found = UnicodeDammit(data, user_encodings=["utf-8"], exclude_encodings=_NEVER_GUESSED)
    return found.original_encoding or "utf-8"


def decode(data: bytes, source: object, encoding: str | None = None) -> str:
    """Text with `\\n` line ends and no byte-order mark. Messages call the bytes `source`."""
    used = encoding or guessed_encoding(data)
    try:
        text = data.decode(used)
    except LookupError:
        raise CaptionError(f"--encoding {used} is unknown. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise CaptionError(
            f"{source}, line {line}: not {used} text. Save it as UTF-8, or name its encoding, as "
            "in --encoding cp1252."
        ) from None
    if not encoding and not used.startswith("utf"):
        start = match.start() if (match := re.search(r"[^\x00-\x7f]", text)) else 0
        logger.warning(
            "%s is not Unicode and was read as %s. If %r looks wrong, name the right --encoding.",
            *(source, used, text[max(0, start - 15) : start + 25]),
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
