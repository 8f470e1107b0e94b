"""A file beside each photo: plain text for training tools, or XMP for photo managers.

Each kind only reads and writes its own form. A problem with one raises a `CaptionError`.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from keras_caption.images.photos import RAW_SUFFIXES, is_raw_name
from keras_caption.library.names import file_state
from keras_caption.library.records import Reading
from keras_caption.metadata.descriptions import (
    CAPTION_PROPERTIES,
    STAMP_PROPERTY,
    read_xmp,
    sidecar_caption,
    sidecar_content,
    xmp_sidecars,
)
from keras_caption.metadata.embedded import Embedded
from keras_caption.metadata.stamps import Stamp, checksum, one_line
from keras_caption.metadata.xmp import KEYWORD_LISTS, TOOLKIT
from keras_caption.text.encodings import decode

_ALT_TEXT = "Iptc4xmpCore:AltTextAccessibility"
_OUR_KEYWORDS = "kc:keywords"  # a copy of those that we wrote
_OUR_LISTS = "kc:lists"  # the names of the lists that we wrote them into


class TextSidecar:
    """`dog.txt` beside `dog.jpg`, which holds nothing but the caption."""

    kind = "txt"

    def __init__(self, photo: Path):
        self.path = photo.with_suffix(".txt")
        self.state = file_state(self.path)
        text = decode(sidecar_content(self.path), self.path).strip() if self.state else None
        self.reading = Reading(self.kind, text)

    def with_caption(
        self, text: str, keywords: Sequence[str], stamp: Stamp
    ) -> tuple[bytes, Reading] | None:
        """The new content, which is empty if the file must go. None if it needs no change."""
        if one_line(self.reading.text or "") == text:
            return None
        return f"{text}\n".encode() if text else b"", Reading(self.kind, text or None)


class XmpSidecar:
    """Changes the caption and the keywords of an XMP file, and keeps everything else.

    Args:
        own: The caption that came with the photo, which needs no copy in a sidecar.
        alt_text: Fills an empty alt text too.
    """

    kind = "xmp"

    def __init__(
        self, photo: Path, path: Path, embedded: Embedded, own: str | None, alt_text: bool = False
    ):
        self.path = path
        self.state = file_state(path)
        self._place = "xmp" if path.stem == photo.name else "short xmp"
        self._embedded = embedded
        self._own = own
        self._alt_text = alt_text
        self._xmp = read_xmp(path)
        self.reading = self._read()

    def with_caption(
        self, text: str, keywords: Sequence[str], stamp: Stamp
    ) -> tuple[bytes, Reading] | None:
        """The new content and what it says, or None if it needs no change."""
        held = self.reading
        if self._xmp.is_new:
            self._xmp = self._embedded.as_sidecar()
        elif self._xmp.toolkit == TOOLKIT and not held.stamp:  # Version 1 left these out.
            self._embedded.fill(self._xmp)
        xmp = self._xmp
        self._set_alt_text(text)
        shown = held.keywords if held.keywords is not None else self._embedded.keywords()
        is_shown = one_line(held.text or self._own or "") == text and set(shown) == set(keywords)
        if is_shown and not (held.stamp or xmp.is_changed or stamp.suggested):
            return None
        self._set_keywords(keywords)
        for name in CAPTION_PROPERTIES:
            if one_line(xmp.value(name)) != text:
                xmp.set(name, [text] if text else [])
        xmp.set(STAMP_PROPERTY, [str(stamp)])
        return (xmp.content(), self._read()) if xmp.is_changed else None

    def _read(self) -> Reading:
        xmp = self._xmp
        if xmp.is_new and not xmp.is_changed:
            return Reading(self._place, None)
        text, stamp = sidecar_caption(xmp, self._embedded)
        texts = tuple(xmp.value(name) for name in CAPTION_PROPERTIES)
        ours = tuple(xmp.values(_OUR_KEYWORDS))
        # A program may remove a keyword from the one list that it uses.
        lists = xmp.values(_OUR_LISTS) or ["dc:subject"]
        kept = [self._listed(name) for name in KEYWORD_LISTS.keys() & lists]
        removed = {word for word in ours if any(word.casefold() not in each for each in kept)}
        words = tuple(word for word in map(one_line, xmp.keywords()) if word not in removed)
        is_version_1 = xmp.toolkit == TOOLKIT and texts == (text, text)
        return Reading(
            self._place,
            text,
            stamp,
            words if words or ours else None,
            ours if stamp else None,
            "unknown" if is_version_1 else "person",
            hidden=texts,
            was_saved_unread=bool(stamp and text and not texts[0]),
        )

    def _listed(self, name: str) -> set[str]:
        return {
            one_line(part).casefold() for path in self._xmp.keyword_paths(name) for part in path
        }

    def _set_alt_text(self, text: str) -> None:
        """Ours follows the caption from then on. A person's own stays."""
        held, stamp = self._xmp.value(_ALT_TEXT), self.reading.stamp
        held = held or self._embedded.xmp().value(_ALT_TEXT)
        if stamp and checksum(held) == stamp.text if held else self._alt_text:
            self._xmp.set(_ALT_TEXT, [text] if text else [])

    def _set_keywords(self, words: Sequence[str]) -> None:
        """Into every list that the sidecar or the photo has, as a program reads only one."""
        xmp, wanted, lists = self._xmp, {word.casefold() for word in words}, []
        inside = self._embedded.xmp()
        dropped = {word for word in xmp.keywords() if one_line(word).casefold() not in wanted}
        for name in KEYWORD_LISTS:
            if words and not any(xmp.values(name)):  # immich would fall back on the photo's.
                xmp.set(name, inside.values(name))
                dropped |= {word for word in inside.keywords() if word.casefold() not in wanted}
            lists += [name] if name == "dc:subject" or any(xmp.values(name)) else []
        kept = {
            name: [
                KEYWORD_LISTS[name].join(path)
                for path in xmp.keyword_paths(name)
                if path[-1] not in dropped
            ]
            for name in lists
        }
        for name in reversed(lists):
            xmp.set(name, kept[name])
            listed = self._listed(name)
            xmp.set(name, kept[name] + [word for word in words if word.casefold() not in listed])
        xmp.set(_OUR_KEYWORDS, words)
        xmp.set(_OUR_LISTS, lists if words and lists != ["dc:subject"] else [])
        xmp.set("kc:added", [])  # Version 2 kept it.


def has_sidecar(photo: Path) -> bool:
    return bool(xmp_sidecars(photo)) or os.path.lexists(photo.with_suffix(".txt"))


def xmp_path(photo: Path, lightroom: bool) -> Path:
    """`dog.jpg.xmp`, unless there is only a `dog.xmp`, which the new file would hide.

    Args:
        lightroom: Gives a raw file `dog.xmp`, the only name that Lightroom reads.
    """
    long, short = Path(f"{photo}.xmp"), photo.with_suffix(".xmp")
    existing = xmp_sidecars(photo)
    shorts = [path for path in existing if path.stem == photo.stem]
    if lightroom and is_raw_name(photo.name):
        return next(iter(shorts), short)
    if existing and existing == shorts and not is_raw_name(photo.name) and _has_raw_twin(photo):
        return long  # `dog.xmp` is that of `dog.nef`.
    return next(iter(existing), long)


def _has_raw_twin(photo: Path) -> bool:
    twins = (photo.with_suffix(each) for end in RAW_SUFFIXES for each in (end, end.upper()))
    return any(map(os.path.lexists, twins))
