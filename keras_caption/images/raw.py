"""Cameras' raw files, read through LibRaw."""

from __future__ import annotations

import io
from typing import BinaryIO

import rawpy
from PIL import ExifTags, Image

_ORIENTATION_FOR_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)
_SWAPS_SIDES = 4  # a bit of LibRaw's flip


def raw_preview(file: BinaryIO) -> Image.Image | None:
    """The picture that the camera made, tagged with its orientation. None if it is no raw file."""
    try:
        raw = rawpy.imread(file)
    except rawpy.LibRawError:
        return None
    with raw:
        sizes = raw.sizes
        try:
            data = raw.extract_thumb().data
        except (rawpy.LibRawError, NotImplementedError):  # It has none, or one in HEVC.
            return _developed(raw)
    preview: Image.Image
    if isinstance(data, bytes):
        preview = Image.open(io.BytesIO(data), formats=["JPEG"])
    else:
        preview = Image.fromarray(data)
    if sizes.flip:
        lies_otherwise = (preview.width - preview.height) * (sizes.width - sizes.height) < 0
        is_turned = sizes.flip & _SWAPS_SIDES and lies_otherwise
        orientation = _ORIENTATION_FOR_FLIP[0 if is_turned else sizes.flip]
        preview.getexif()[ExifTags.Base.Orientation] = orientation
    return preview


def _developed(raw: rawpy.RawPy) -> Image.Image:
    try:
        return Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True))
    except rawpy.LibRawError as error:  # Its own messages are bytes, and say no more.
        raise OSError("neither a preview nor the sensor's data can be read") from error
