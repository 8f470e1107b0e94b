"""The XMP, IPTC and EXIF inside a photo, read without decoding it."""

from __future__ import annotations

import functools
import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from PIL import ExifTags, Image, ImageFile, IptcImagePlugin

from keras_caption.images.photos import read_header
from keras_caption.metadata.stamps import one_line
from keras_caption.metadata.xmp import NotXmp, Xmp
from keras_caption.text.encodings import guessed_encoding

_Exif = ExifTags.Base
# For each XMP property, its dataset in IPTC's second record and its EXIF tags.
_EQUIVALENTS: dict[str, tuple[int | None, tuple[int, ...]]] = {
    "dc:description": (120, (_Exif.ImageDescription, _Exif.UserComment, _Exif.XPComment)),
    "dc:title": (5, (_Exif.XPTitle,)),
    "dc:subject": (25, (_Exif.XPKeywords,)),
    "dc:creator": (80, (_Exif.Artist, _Exif.XPAuthor)),
    "dc:rights": (116, (_Exif.Copyright,)),
    "xmp:Rating": (None, (_Exif.Rating,)),
    "xmp:Label": (None, ()),
    "Iptc4xmpCore:Location": (92, ()),
    "photoshop:City": (90, ()),
    "photoshop:State": (95, ()),
    "photoshop:Country": (101, ()),
    "photoshop:Headline": (105, ()),
    "photoshop:Credit": (110, ()),
    "photoshop:Source": (115, ()),
}
_LISTS = ("dc:subject", "dc:creator")
_TIFF_HEADER = re.compile(rb"II\*\0|MM\0\*")
_XMP_PACKET = re.compile(rb"<x:xmpmeta\b.{,200000}?</x:xmpmeta>", re.DOTALL)
_RAW_HEAD_BYTES = 2**19
_FEWEST_BYTES_TO_GUESS = 4  # outside ASCII. With fewer, Western European is the better bet.


class Embedded:
    """A photo that cannot be read has nothing in it. That is reported when it is captioned."""

    def __init__(self, photo: Path):
        self._packet = b""
        self._png_description = ""
        self._exif: dict[int, Any] = {}
        self._iptc: dict[tuple[int, int], Any] = {}
        with suppress(Exception):  # Damaged metadata makes Pillow fail in many ways.
            if photo.is_file():
                with photo.open("rb") as file:
                    self._read(file)

    def xmp(self) -> Xmp:
        try:
            return Xmp(self._packet.rstrip(b"\0"))
        except NotXmp:
            return Xmp()

    def descriptions(self) -> list[str]:
        """From XMP, IPTC, EXIF and a PNG's text, with whatever a camera has filled in."""
        names = ("dc:description", "tiff:ImageDescription", "exif:UserComment")
        newer = map(self.xmp().values, names if self._packet else ())
        forms = (*newer, *self._older_forms("dc:description"), [self._png_description])
        return [text for texts in forms for text in texts if text]

    def keywords(self) -> list[str]:
        older = next(filter(any, self._older_forms("dc:subject")), [])
        return self._packet and self.xmp().keywords() or older

    def as_sidecar(self) -> Xmp:
        """A new sidecar starts as a copy, as darktable and digiKam take it for the whole truth."""
        xmp = self.xmp()
        self.fill(xmp)
        # An exported photo has been through these edits, and would go through them again.
        for name in set(xmp.names("darktable")) - {"darktable:colorlabels"}:
            xmp.set(name, [])
        xmp.is_changed = False
        return xmp

    def fill(self, sidecar: Xmp) -> None:
        """Gives a sidecar the photo's rating, keywords, title and credits, where it has none."""
        own = self.xmp()
        for name in _EQUIVALENTS:
            if name != "dc:description" and not any(sidecar.values(name)):
                forms = (own.values(name), *self._older_forms(name))
                if values := next(filter(any, forms), None):
                    sidecar.set(name, values[: None if name in _LISTS else 1])

    def _read(self, file: BinaryIO) -> None:
        try:
            image = read_header(file)
        except Exception:  # As for most raw files.
            self._read_raw(file)
            return
        self._packet = image.info.get("xmp") or b""
        self._png_description = one_line(image.info.get("Description", ""))
        with suppress(Exception):  # Its EXIF data may still be sound.
            self._iptc = IptcImagePlugin.getiptcinfo(cast("ImageFile.ImageFile", image)) or {}
        # To look for EXIF data that is not in its header, Pillow would decode the whole of a PNG.
        if image.format != "PNG" or "exif" in image.info:
            self._keep(image.getexif())

    def _read_raw(self, file: BinaryIO) -> None:
        """Raw files are TIFF files, or hold one with their EXIF data near their start."""
        file.seek(0)
        head = file.read(_RAW_HEAD_BYTES)
        self._packet = packet[0] if (packet := _XMP_PACKET.search(head)) else b""
        if header := _TIFF_HEADER.search(head):
            file.seek(0)
            exif = Image.Exif()
            exif.load_from_fp(io.BytesIO(head[header.start() :]) if header.start() else file)
            self._packet = exif.get(_Exif.XMLPacket) or self._packet
            self._keep(exif)

    def _keep(self, exif: Image.Exif) -> None:
        self._exif = {tag: exif.get(tag) for _, tags in _EQUIVALENTS.values() for tag in tags}
        self._exif[_Exif.UserComment] = exif.get_ifd(ExifTags.IFD.Exif).get(_Exif.UserComment)

    def _older_forms(self, name: str) -> list[list[str]]:
        """The property's values in IPTC, and then in each of its EXIF tags."""
        dataset, tags = _EQUIVALENTS[name]
        encoding = self._encoding
        forms = [[each.decode(encoding, "replace") for each in self._dataset(dataset)]]
        for tag in filter(self._exif.get, tags):
            text = _exif_text(tag, self._exif[tag])
            forms.append(text.split(";") if name in _LISTS else [text])
        return [list(filter(None, map(one_line, form))) for form in forms]

    def _dataset(self, number: int | None) -> list[bytes]:
        found = self._iptc.get((2, number or 0))
        return list(filter(None, found if isinstance(found, list) else [found]))

    @functools.cached_property
    def _encoding(self) -> str:
        """One program wrote all of the IPTC text, and a keyword alone is too short to judge."""
        texts = (text for number, _ in _EQUIVALENTS.values() for text in self._dataset(number))
        return _encoding_of(b" ".join(texts))


def _exif_text(tag: int, value: Any) -> str:
    if not isinstance(value, str | bytes):
        return str(value) if tag == _Exif.Rating else ""
    data = value.encode("latin-1", "replace") if isinstance(value, str) else value  # as in the file
    if _Exif.XPTitle <= tag <= _Exif.XPSubject:
        return data.decode("utf-16-le", "replace")
    if tag != _Exif.UserComment:
        return _decoded(data)
    code, text = data[:8], data[8:]
    if code == b"UNICODE\0":
        # Programs disagree on the byte order. The high bytes of a text vary less than the low.
        is_big_endian = len(set(text[::2])) < len(set(text[1::2]))
        return text.decode("utf-16-be" if is_big_endian else "utf-16-le", "replace").lstrip(
            "\ufeff"
        )
    if code in (b"ASCII\0\0\0", bytes(8)):
        return _decoded(text.partition(b"\0")[0])
    # Without a code it is text from a program that knew no better, or a camera's own bytes.
    return _decoded(data) if data.rstrip(b"\0").decode("latin-1").isprintable() else ""


def _decoded(data: bytes) -> str:
    return data.decode(_encoding_of(data.rstrip(b"\0")), "replace")


def _encoding_of(data: bytes) -> str:
    """Neither standard settles it. Programs write UTF-8, and older ones their system's own."""
    if data.decode(errors="ignore").encode() == data:
        return "utf-8"
    is_enough = sum(byte > 127 for byte in data) >= _FEWEST_BYTES_TO_GUESS
    return guessed_encoding(data) if is_enough else "cp1252"
