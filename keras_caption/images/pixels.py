"""From any Pillow image to the pixels that an encoder sees.

Device scripts carry a copy of this file, so it depends only on numpy and Pillow.
"""

import functools
import struct

import numpy as np
from PIL import ExifTags, Image, ImageFilter

_TURN_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Colour spaces go by their numbers in ITU-T H.273. These are BT.2020's primaries and P3's.
_TO_SRGB_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}
_PQ = 16
_PAPER_WHITE = 203  # in cd/m², from ITU-R BT.2408
_KNEE = 0.75  # Of white. All brighter light is squeezed into the rest of the range.


def upright_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: turned by its EXIF tag, 8-bit RGB, on white."""
    # Loading comes first, as it already turns a TIFF and drops its tag.
    image.load()
    turn = _TURN_FOR_ORIENTATION.get(_orientation(image))
    rgb = _rgb_on_white(_standard_range(_eight_bit(image)))
    if turn is not None:
        rgb = rgb.transpose(turn)
        rgb.info = {}  # or a second call would turn it again
    return rgb


def square_pixels(image: Image.Image, size: int, via: int = 0) -> np.ndarray:
    """Squashes an upright RGB image to uint8 `[size, size, 3]`.

    With `via`, as SmolVLM's makers do: first to a longer side of so many pixels, and by Lanczos.
    """
    if via:
        ratio = image.width / image.height
        shorter = int(via / ratio if ratio >= 1 else via * ratio)
        shorter = max(1, shorter + shorter % 2)
        for sides in (via, shorter) if ratio >= 1 else (shorter, via), (size, size):
            image = image.resize(sides, Image.Resampling.LANCZOS)
        return np.array(image, dtype=np.uint8)
    # Width first, as in the served graph. Left alone, Pillow chooses the order by the shape.
    if image.width > size:
        image = image.resize((size, image.height), Image.Resampling.BICUBIC)
    return np.array(image.resize((size, size), Image.Resampling.BICUBIC), dtype=np.uint8)


def _orientation(image: Image.Image) -> int:
    """Unlike `ImageOps.exif_transpose`, survives malformed EXIF data, as viewers do."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scales deep grey images, which Pillow's own conversion would clip to white."""
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        scale = 255 if values.max() <= 1 else 1
        return Image.fromarray((values * scale).clip(0, 255).round().astype(np.uint8))
    return image


def _standard_range(image: Image.Image) -> Image.Image:
    """Maps an HDR photo in PQ to sRGB. Taken as it is, its white would be grey."""
    profile = image.info.get("nclx_profile") or {}
    if profile.get("transfer_characteristics") != _PQ:
        return image
    colours = image.convert("RGBA" if image.has_transparency_data else "RGB")
    mapped = colours.filter(_pq_to_srgb(profile.get("color_primaries")))
    mapped.info = {}  # or a second call would map it again
    return mapped


@functools.cache
def _pq_to_srgb(primaries: int, steps: int = 65) -> ImageFilter.Color3DLUT:
    power = np.linspace(0, 1, steps) ** (1 / 78.84375)  # The constants are SMPTE ST 2084's.
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    levels = 10_000 / _PAPER_WHITE * ratio ** (1 / 0.1593017578125)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")
    matrix = np.array(_TO_SRGB_PRIMARIES.get(primaries, np.eye(3)))
    light = np.maximum(np.stack([red, green, blue], axis=-1) @ matrix.T, 0)
    highlights = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    light = np.where(light > _KNEE, highlights, light)
    encoded = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
    return ImageFilter.Color3DLUT(steps, encoded.astype(np.float32))


def _rgb_on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    rgba = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(rgba, mask=rgba)
    return white
