"""What tells one picture from another, and stays the same when only its captions or tags change."""

from __future__ import annotations

import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image

from keras_caption.images.photos import is_raw_name, read_header

VERSION_2_LENGTH = 12

_Exif = ExifTags.Base
_BLOCK_BYTES = 2**20
_SAMPLE_BYTES = 2**13
_PNG_PICTURE = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")


def fingerprint(photo: Path) -> str:
    """A hash of all of the picture and its orientation, or nothing if it cannot be read.

    For other formats than JPEG, PNG and TIFF, it is a hash of the whole file.
    """
    with suppress(OSError):
        if photo.is_file():
            with photo.open("rb") as file:
                try:
                    return _digest(_whole(file) if is_raw_name(photo.name) else _picture(file))
                except Exception:  # A damaged header makes Pillow fail in many ways.
                    return _digest(_whole(file))
    return ""


def version_2_fingerprint(photo: Path) -> str:
    """The one in stamps of version 2, which was made from three samples of the file."""
    with suppress(OSError):
        if photo.is_file():
            with photo.open("rb") as file:
                start = 0
                with suppress(Exception):
                    start = file.tell() if read_header(file).format in ("JPEG", "MPO", "PNG") else 0
                length = file.seek(0, os.SEEK_END) - start
                digest = hashlib.sha256(str(length).encode())
                for offset in (0, length // 2, max(0, length - _SAMPLE_BYTES)):
                    file.seek(start + offset)
                    digest.update(file.read(_SAMPLE_BYTES))
                return digest.hexdigest()[:VERSION_2_LENGTH]
    return ""


def _picture(file: BinaryIO) -> Iterator[bytes]:
    image: Any = read_header(file)
    if image.format in ("JPEG", "MPO"):  # Pillow leaves it at the first scan, past its metadata.
        yield from _whole(file, file.tell())
        yield repr((image.size, image.quantization)).encode()
    elif image.format == "PNG":
        file.seek(8)
        kind = b""
        while kind != b"IEND":
            length, kind = struct.unpack(">I4s", file.read(8))
            data = file.read(length + 4)[:length]
            if kind in _PNG_PICTURE:
                yield data
            elif kind == b"eXIf":  # It may come after the pixels.
                image.info["exif"] = data
    elif image.format == "TIFF":
        tags = image.tag_v2
        starts = tags.get(_Exif.StripOffsets) or tags[_Exif.TileOffsets]
        lengths = tags.get(_Exif.StripByteCounts) or tags[_Exif.TileByteCounts]
        for start, length in zip(starts, lengths, strict=True):
            file.seek(start)
            yield file.read(length)
        yield repr((image.size, image.mode, tags.get(_Exif.ColorMap))).encode()
    else:
        yield from _whole(file)
        return
    # A PNG's own `getexif` would decode it.
    yield str(Image.Image.getexif(image).get(_Exif.Orientation) or 1).encode()


def _whole(file: BinaryIO, start: int = 0) -> Iterator[bytes]:
    file.seek(start)
    return iter(lambda: file.read(_BLOCK_BYTES), b"")


def _digest(parts: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
