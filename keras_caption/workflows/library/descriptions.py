"""Telling a person's caption from what a camera fills in, and finding one inside a photo."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pillow_heif
from PIL import ExifTags, Image, ImageFile, IptcImagePlugin

from keras_caption.workflows.library.xmp import NotXmp, Xmp

_IPTC_CAPTION = (2, 120)
_FROM_A_CAMERA = re.compile(
    r"[A-Z\d ]*DIGITAL (STILL )?CAMERA|SONY DSC|SAMSUNG( CSC| CAMERA PICTURES)?|Exif_JPEG_\w+"
    r"|<[^<>]*(Digimax|Samsung|SAMSUNG|KENOX)[^<>]*>|DCIM[\w\\/.]*|Screenshot|default"
    r"|dav|sdr|r?hdr(pl)?|cof|nor|ptr|mde|fbt|btf|bty|oznor(WO|CO)?"  # Huawei's shooting modes
)


def persons_caption(texts: Iterable[str]) -> str | None:
    stripped = (text.strip(" \t\r\n\0") for text in texts)
    return next((text for text in stripped if text and not _FROM_A_CAMERA.fullmatch(text)), None)


def caption_inside(photo: Path) -> str | None:
    """Photo managers show a sidecar's caption in place of this one."""
    # Whether the photo can be read is found out, and reported, when it is captioned.
    with suppress(Exception):
        if photo.is_file():
            pillow_heif.register_heif_opener()
            with Image.open(photo) as image:
                return persons_caption(_descriptions(image))
    return None


def _descriptions(image: ImageFile.ImageFile) -> Iterator[str]:
    with suppress(NotXmp):
        yield from Xmp((image.info.get("xmp") or b"").rstrip(b"\0")).captions()
    iptc = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_CAPTION)
    if isinstance(iptc, bytes):
        yield iptc.decode(errors="replace")
    # To look for EXIF data that is not in its header, Pillow would decode the whole of a PNG.
    if image.format != "PNG" or "exif" in image.info:
        exif = image.getexif().get(ExifTags.Base.ImageDescription, "")
        yield exif.encode("latin-1").decode(errors="replace")  # Pillow reads UTF-8 as Latin-1.
