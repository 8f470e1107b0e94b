"""The one guess at the encoding of a user's bytes."""

from __future__ import annotations

# No editor or spreadsheet of today writes these. They would only win short texts by accident.
_NEVER_GUESSED = (
    *("macroman", "maclatin2", "maciceland", "macturkish", "cp1006", "hp-roman8", "cp437", "cp850"),
    *(f"iso8859-{part}" for part in (3, 4, 10, 13, 14, 16)),
)


def guessed_encoding(data: bytes) -> str | None:
    """That of the byte-order mark, or UTF-8 if it fits, or else the likeliest."""
    from bs4.dammit import UnicodeDammit  # Most photos' metadata never needs it.

    found = UnicodeDammit(data, user_encodings=["utf-8"], exclude_encodings=_NEVER_GUESSED)
    return found.original_encoding
