"""What tells one picture from another, and stays the same when only its captions or tags change."""

from __future__ import annotations

import hashlib
import io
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
_WEBP_PICTURE = (b"VP8 ", b"VP8L", b"ALPH", b"ANMF")
_HEIF_METADATA = (b"Exif", b"mime", b"uri ")


def fingerprint(photo: Path) -> str:
    """A hash of all of the picture and its orientation, or nothing if it cannot be read.

    A raw file's picture is its preview. A GIF or BMP file is hashed whole, as is a damaged one.
    """
    with suppress(OSError):
        if photo.is_file():
            with photo.open("rb") as file:
                try:
                    return _digest(_picture(file, is_raw_name(photo.name)))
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


def _picture(file: BinaryIO, is_raw: bool) -> Iterator[bytes]:
    image: Any
    if is_raw:
        from keras_caption.images.raw import raw_preview  # LibRaw is slow to load.

        image = raw_preview(file)
    else:
        image = read_header(file)
    if image.format in ("JPEG", "MPO"):  # Pillow leaves it at the first scan, past its metadata.
        yield from _whole(image.fp, image.fp.tell())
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
    elif image.format == "WEBP":
        file.seek(12)
        while head := file.read(8):
            kind, length = struct.unpack("<4sI", head)
            data = file.read(length + length % 2)[:length]
            yield data if kind in _WEBP_PICTURE else b""
    elif image.format in ("HEIF", "AVIF"):
        yield from _heif_items(file)
    elif is_raw:  # Its preview is no JPEG.
        yield image.tobytes()
    else:
        yield from _whole(file)
        return
    # A PNG's own `getexif` would decode it.
    yield str(Image.Image.getexif(image).get(_Exif.Orientation) or 1).encode()


def _heif_items(file: BinaryIO) -> Iterator[bytes]:
    """The coded pictures and their properties, such as rotation, as ISO 14496-12 lays them out."""
    file.seek(0)
    data = file.read()
    meta = dict(_boxes(next(body for kind, body in _boxes(data) if kind == b"meta")[4:]))
    yield meta[b"iprp"]
    kinds = {}
    for _, entry in _boxes(meta[b"iinf"][8 if meta[b"iinf"][0] else 6 :]):
        item, kind = struct.unpack_from(">4xH2x4s" if entry[0] == 2 else ">4xI2x4s", entry)
        kinds[item] = kind
    locations = io.BytesIO(meta[b"iloc"])

    def number(size: int) -> int:
        return int.from_bytes(locations.read(size), "big")

    version = number(4) >> 24
    offset_size, length_size = divmod(number(1), 16)
    base_size, index_size = divmod(number(1), 16)
    id_size = 2 if version < 2 else 4
    for _ in range(min(number(id_size), len(kinds))):
        item = number(id_size)
        source = meta[b"idat"] if version and number(2) else data
        number(2)
        base = number(base_size)
        for _ in range(number(2)):
            number(index_size if version else 0)
            start, length = base + number(offset_size), number(length_size)
            if not length:
                raise ValueError("The item does not say where it ends.")
            if kinds[item] not in _HEIF_METADATA:
                yield source[start : start + length]


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while start < len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        head = 16 if length == 1 else 8
        if length == 1:
            (length,) = struct.unpack_from(">Q", data, start + 8)
        end = start + max(length, head) if length else len(data)
        yield kind, data[start + head : end]
        start = end


def _whole(file: BinaryIO, start: int = 0) -> Iterator[bytes]:
    file.seek(start)
    return iter(lambda: file.read(_BLOCK_BYTES), b"")


def _digest(parts: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
