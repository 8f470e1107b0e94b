"""A file beside each photo: plain text for training tools, or XMP for photo managers.

Each kind only reads and writes its own form. A problem with one raises a `CaptionError`.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from keras_caption.images.photos import RAW_SUFFIXES, is_raw_name
from keras_caption.metadata.authorship import Entry, Stamp, checksum, one_line
from keras_caption.metadata.descriptions import (
    CAPTION_PROPERTIES,
    STAMP_PROPERTY,
    read_xmp,
    saved_at,
    sidecar_content,
    xmp_entry,
    xmp_sidecars,
)
from keras_caption.metadata.embedded import Embedded
from keras_caption.metadata.xmp import TOOLKIT
from keras_caption.readers.text import read_text
from keras_caption.storage.files import cache_folder

_ALT_TEXT = "Iptc4xmpCore:AltTextAccessibility"
# Where a photo has one of these, its manager reads that in place of `dc:subject`.
_OTHER_KEYWORD_LISTS = ("lr:hierarchicalSubject", "digiKam:TagsList")


class TextStamps:
    """A text sidecar has no room for its stamp, so the cache holds it.

    A stamp is found by its file's path, or by its photo once that has moved.
    """

    def __init__(self) -> None:
        self._path = cache_folder() / "tables" / "text-sidecars.log"
        self._stamps: dict[str, Stamp] = {}
        with suppress(OSError), self._path.open(encoding="ascii", errors="replace") as lines:
            for place, _, written in (line.partition(" ") for line in lines):
                if stamp := Stamp.parse(written):
                    self._stamps[place] = self._stamps[stamp.photo] = stamp

    def get(self, path: Path, fingerprint: str, text: str) -> Stamp | None:
        stamp = self._stamps.get(_place(path)) or self._stamps.get(fingerprint)
        return replace(stamp, keywords="") if stamp and stamp.text == checksum(text) else None

    def was_written_for(self, path: Path, fingerprint: str) -> bool:
        stamp = self._stamps.get(_place(path)) if fingerprint in self._stamps else None
        return stamp is not None and stamp.photo == fingerprint

    def put(self, path: Path, stamp: Stamp) -> None:
        if self._stamps.get(place := _place(path)) == stamp:
            return
        self._stamps[place] = self._stamps[stamp.photo] = stamp
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="ascii") as log:
                log.write(f"{place} {stamp}\n")


class TextSidecar:
    """`dog.txt` beside `dog.jpg`, which holds nothing but the caption."""

    other_captions: Sequence[Entry] = ()

    def __init__(self, photo: Path, embedded: Embedded, stamps: TextStamps):
        self.path = photo.with_suffix(".txt")
        self._stamps = stamps
        self.entry = None
        if sidecar_content(self.path).strip() and (text := read_text(self.path).strip()):
            stamp = stamps.get(self.path, embedded.fingerprint, text)
            self.entry = Entry(text, stamp, saved_at(self.path), "txt", like_version_1=not stamp)

    def with_caption(self, entry: Entry, inside: Sequence[Entry]) -> bytes | None:
        """The new content, which is empty if the file must go. None if it needs no change."""
        if entry.stamp and entry.text:
            self._stamps.put(self.path, entry.stamp)
        if entry.says(self.entry.text if self.entry else ""):
            return None
        return f"{entry.text}\n".encode() if entry.text else b""


class XmpSidecar:
    """`dog.jpg.xmp`, unless there is only a `dog.xmp`, which the new file would hide.

    Args:
        lightroom: Gives a raw file `dog.xmp`, the only name that Lightroom reads.
    """

    def __init__(self, photo: Path, embedded: Embedded, alt_text: bool, lightroom: bool):
        self.path = _xmp_path(photo, lightroom)
        self._embedded = embedded
        self._alt_text = alt_text
        self._xmp = read_xmp(self.path)
        self.entry = xmp_entry(self._xmp, saved_at(self.path))
        self._stamp = Stamp.parse(self._xmp.value(STAMP_PROPERTY))
        self.other_captions = [Entry(self._xmp.value(name)) for name in CAPTION_PROPERTIES]

    def with_caption(self, entry: Entry, inside: Sequence[Entry]) -> bytes | None:
        """The new content, or None if it needs no change.

        Args:
            inside: The captions that came with the photo, which need no copy in a sidecar.
        """
        if self._xmp.is_new:
            self._xmp = self._embedded.as_sidecar()
        elif self._xmp.toolkit == TOOLKIT and not self._stamp:  # Version 1 left these out.
            self._embedded.fill(self._xmp)
        xmp = self._xmp
        self._set_alt_text(entry.text)
        made = entry.stamp.keywords if entry.stamp else ""
        if entry.keywords or made or self._is_of_another_photo:
            self._set_keywords(entry.keywords, made == checksum(" ".join(entry.keywords)))
        shown = self.entry or next(iter(inside), Entry(""))
        is_shown = shown.says(entry.text) and shown.author >= entry.author
        if is_shown and not self._stamp and not xmp.is_changed:
            return None
        for name in CAPTION_PROPERTIES:
            if not entry.says(xmp.value(name)):
                xmp.set(name, [entry.text] if entry.text else [])
        xmp.set(STAMP_PROPERTY, [str(entry.stamp)])
        return xmp.content() if xmp.is_changed else None

    @property
    def _is_of_another_photo(self) -> bool:
        return bool(self.entry and self.entry.is_of_another_photo(self._embedded.fingerprint))

    def _set_alt_text(self, text: str) -> None:
        """Ours follows the caption from then on. A person's own stays."""
        held = self._xmp.value(_ALT_TEXT) or self._embedded.xmp().value(_ALT_TEXT)
        if self._stamp and checksum(held) == self._stamp.text if held else self._alt_text:
            self._xmp.set(_ALT_TEXT, [text] if text else [])

    def _set_keywords(self, words: Sequence[str], are_the_models: bool) -> None:
        """Takes away only the model's that we added, and brings back none that a person removed."""
        xmp = self._xmp
        offered, added = set(xmp.values("kc:keywords")), set(xmp.values("kc:added"))
        if words and not offered and not xmp.values("dc:subject"):  # Ours would hide the photo's.
            xmp.set("dc:subject", self._embedded.as_sidecar().values("dc:subject"))
        present = {word.casefold() for word in xmp.values("dc:subject")}
        new = [word for word in words if word not in offered and word.casefold() not in present]
        dropped = added - set(words)
        for name in ("dc:subject", *filter(xmp.values, _OTHER_KEYWORD_LISTS), "kc:added"):
            more = new if are_the_models or name != "kc:added" else []
            if more or dropped:
                xmp.set(name, [*(word for word in xmp.values(name) if word not in dropped), *more])
        xmp.set("kc:keywords", list(map(one_line, words)))


def _xmp_path(photo: Path, lightroom: bool) -> Path:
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


def _place(path: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]
