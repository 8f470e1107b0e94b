"""The stamp that we write beside a caption, in a table's row or an XMP sidecar."""

from __future__ import annotations

import re
import zlib
from typing import Literal, NamedTuple, cast

# "unknown" is for what was written without a stamp, by the model or by a person.
Author = Literal["model", "unknown", "person"]

# Control characters, and the stand-ins for bytes that are not Unicode.
UNWRITABLE = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")

_VERSION_2 = re.compile(r"v2:(model|unknown|person):(\w{8}):(\w*):\d+:(\w*):([\w.]*)", re.ASCII)
_VERSION_3 = re.compile(
    r"v3:(model|unknown|person):(\w{8}):(\w{8}):(\w*):(\w*):(\w*):([\w.]*)", re.ASCII
)


class Stamp(NamedTuple):
    """What we wrote. If the caption beside it differs, someone saw this one and changed it."""

    author: Author
    id: str  # of the caption's version
    text: str  # the caption's checksum
    photo: str = ""  # the fingerprint of the photo that it describes
    keywords: str = ""  # the checksum of the keywords beside it
    suggested: str = ""  # that of the model's keywords, once it has been asked for them
    earlier: tuple[str, ...] = ()  # the checksums of some captions that it has replaced
    version_2: str = ""  # the stamp as it is written, if it has that version

    @classmethod
    def parse(cls, written: str) -> Stamp | None:
        """None for a damaged stamp, or a later version's."""
        if found := _VERSION_3.fullmatch(written.strip()):
            author, id_, text, photo, keywords, suggested, earlier = found.groups()
            old = ""
        elif found := _VERSION_2.fullmatch(written.strip()):
            author, text, photo, keywords, earlier = found.groups()
            id_, suggested, old = checksum(f"{author} {text}"), keywords, found[0]
        else:
            return None
        texts = tuple(earlier.split(".")) if earlier else ()
        return cls(cast(Author, author), id_, text, photo, keywords, suggested, texts, old)

    def __str__(self) -> str:
        return ":".join(("v3", *self[:6], ".".join(self.earlier)))


def without_keywords(written: str) -> str:
    """The stamp, of either version, as if no keywords had been written beside it."""
    return re.sub(r"^(v[23](:\w*){4}:)\w*", r"\1", written)


def one_line(text: str) -> str:
    return " ".join(UNWRITABLE.sub(" ", text).split())


def checksum(text: str) -> str:
    """The same however a spreadsheet or an editor has spaced the words."""
    return f"{zlib.crc32(one_line(text).encode()):08x}"
