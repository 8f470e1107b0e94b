"""From any Pillow image to the pixels that an encoder sees.

Device scripts carry a copy of this file, so it depends only on numpy and Pillow.
"""

import struct

import numpy as np
from PIL import ExifTags, Image

_TURN_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def upright_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: turned by its EXIF tag, 8-bit RGB, on white."""
    # Loading comes first, as it already turns a TIFF and drops its tag.
    image.load()
    turn = _TURN_FOR_ORIENTATION.get(_orientation(image))
    rgb = _rgb_on_white(_eight_bit(image))
    if turn is not None:
        rgb = rgb.transpose(turn)
        rgb.info = {}  # or a second call would turn it again
    return rgb


def square_pixels(image: Image.Image, size: int) -> np.ndarray:
    """Squashes an upright RGB image to uint8 `[size, size, 3]`."""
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


def _rgb_on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    rgba = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(rgba, mask=rgba)
    return white
