"""Who wrote a caption, and which of a photo's captions stands.

A caption can be in a photo, a sidecar and a table at once. Wherever we write one, we leave a stamp,
so a caption that does not fit its stamp, or has none, is a person's. The rule is then:

- The model's caption never replaces or hides a person's.
- Of two people's, the newer stands.
- A caption that may be a person's is put aside before it is replaced.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal

# Control characters, and the stand-ins for bytes that are not Unicode.
UNWRITABLE = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")

_STAMP = re.compile(r"v2:(model|unknown|person):(\w{8}):(\w*):(\d{1,15}):(\w*):([\w.]*)", re.ASCII)


class Author(IntEnum):
    """A caption never replaces that of a higher author."""

    MODEL = 0
    UNKNOWN = 1  # Version 1 left no stamps, so its captions may have been corrected since.
    PERSON = 2

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Stamp:
    """What we knew when we wrote a caption. The review page writes stamps too.

    Attributes:
        text: The caption's checksum.
        photo: The fingerprint of the photo that it describes.
        time: When a person wrote it, in milliseconds since 1970.
        keywords: The checksum of the model's keywords, once it has been asked for them.
        seen: The edits elsewhere that it already takes into account. A file's time alone would make
            them new again whenever the file is copied, or saved with another rating.
    """

    author: Author
    text: str
    photo: str = ""
    time: int = 0
    keywords: str = ""
    seen: tuple[str, ...] = ()

    @classmethod
    def parse(cls, written: str) -> Stamp | None:
        """None for a damaged stamp or a later version's, which leaves the caption a person's."""
        if not (found := _STAMP.fullmatch(written.strip())):
            return None
        author, text, photo, time, keywords, seen = found.groups()
        edits = tuple(filter(None, seen.split(".")))
        return cls(Author[author.upper()], text, photo, int(time), keywords, edits)

    def __str__(self) -> str:
        fields = (self.author, self.text, self.photo, self.time, self.keywords, ".".join(self.seen))
        return ":".join(map(str, ("v2", *fields)))


@dataclass(frozen=True)
class Entry:
    """The caption that one place holds for a photo. A person who empties it rejects it.

    Attributes:
        saved: When its file last changed, in milliseconds since 1970.
        place: "photo" is for what came with the photo, in it or from Google Takeout.
        like_version_1: It has the very form in which version 1 wrote the model's captions.
    """

    text: str
    stamp: Stamp | None = None
    saved: int = 0
    place: Literal["row", "txt", "xmp", "photo"] = "xmp"
    confidence: float | None = None
    keywords: tuple[str, ...] = ()
    like_version_1: bool = False

    @property
    def is_edit(self) -> bool:
        return self.stamp is None or self.stamp.text != checksum(self.text)

    @property
    def author(self) -> Author:
        return self.stamp.author if self.stamp and not self.is_edit else Author.PERSON

    @property
    def time(self) -> int:
        return self.stamp.time if self.stamp and not self.is_edit else self.saved

    @property
    def edit_id(self) -> str:
        return checksum(f"{self.place} {self.stamp} {self.text}")

    def says(self, text: str) -> bool:
        return one_line(self.text) == one_line(text)

    def is_of_another_photo(self, photo: str) -> bool:
        """Whether the photo, given by its fingerprint, was replaced after the stamp was made."""
        return bool(photo and self.stamp and self.stamp.photo not in ("", photo))


def written_by(author: Author, text: str, time: int = 0) -> Entry:
    return Entry(text, Stamp(author, checksum(text), time=time), time)


def standing(entries: Sequence[Entry], photo: str = "") -> Entry | None:
    """The caption that every place should hold. Among equals, it is the first.

    Args:
        photo: The photo's fingerprint. What the model wrote about another photo does not count.
    """
    seen = {edit for entry in entries if entry.stamp for edit in entry.stamp.seen}
    candidates = [
        entry
        for entry in entries
        if not (entry.is_edit and entry.edit_id in seen)
        and not _stamps_on_original(entry, entries)
        and not (entry.author is Author.MODEL and entry.is_of_another_photo(photo))
    ]
    # A photo's time tells of an edit only if we have seen the photo before. Else it was copied.
    untimed = None if any(entry.stamp for entry in entries) else "photo"

    def rank(entry: Entry) -> tuple[Author, bool, int]:
        is_about_it = entry.is_edit or not entry.is_of_another_photo(photo)
        return entry.author, is_about_it, 0 if entry.place == untimed else entry.time

    return max(candidates, key=rank, default=None)


def is_disputed(row: Entry, sidecar: Entry) -> bool:
    """Whether version 1 left the two different. Either may be the person's, so both must stay."""
    is_older = sidecar.like_version_1 and sidecar.saved <= row.time
    return row.author is Author.UNKNOWN and is_older and not row.says(sidecar.text)


def may_be_persons(entry: Entry, entries: Sequence[Entry]) -> bool:
    """Whether it holds words that must be put aside before they are replaced."""
    authors = [stamp.author for stamp in _stamps_on_original(entry, entries)] or [entry.author]
    return max(authors) > Author.MODEL and not entry.says("")


def stamped(entry: Entry, photo: str, keywords: str, left: Iterable[Entry]) -> Entry:
    """The entry as it is written, given the entries that are `left` in other places."""
    seen = {other.edit_id for other in left if other.is_edit}
    seen.update(entry.stamp.seen if entry.stamp and not entry.is_edit else ())
    photo = photo or (entry.stamp.photo if entry.stamp else "")  # It cannot be read just now.
    stamp = Stamp(entry.author, checksum(entry.text), photo, entry.time, keywords, (*sorted(seen),))
    return replace(entry, text=one_line(entry.text), stamp=stamp)


def one_line(text: str) -> str:
    return " ".join(UNWRITABLE.sub(" ", text).split())


def checksum(text: str) -> str:
    """The same however a spreadsheet or an editor has spaced the words."""
    return f"{zlib.crc32(one_line(text).encode()):08x}"


def _stamps_on_original(entry: Entry, entries: Sequence[Entry]) -> list[Stamp]:
    """Finds out a bare copy of a stamped caption, such as ExifTool puts into a photo."""
    stamps = [] if entry.stamp else [other.stamp for other in entries if other.stamp]
    return [stamp for stamp in stamps if stamp.text == checksum(entry.text)]
