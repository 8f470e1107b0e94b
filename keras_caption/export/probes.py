"""Drawn pictures, on which a conversion is measured and checked when there are no others.

Most have a flat background, as product photos, scans and drawings do. All its patches are rounded
alike, so their errors add up, where those of a photo or of noise would cancel.
"""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw

from keras_caption.images.pixels import square_pixels

_SIDE = 256
_BACKGROUNDS = ("white", "black", "#f4f1e8", None, "#3a6ea5", "#d9d9d9")


def probe_pixels(size: int, count: int = len(_BACKGROUNDS)) -> np.ndarray:
    """uint8 `[count, size, size, 3]`, always the same. The first ones are the hardest."""
    pictures = map(_drawing, _BACKGROUNDS[:count], range(count))
    return np.stack([square_pixels(picture, size) for picture in pictures])


def _drawing(background: str | None, seed: int) -> Image.Image:
    """Some shapes above lines like those of print. Without a background, on blurred colours."""
    random = np.random.RandomState(seed)
    if background is None:
        picture = Image.fromarray(random.randint(0, 256, (12, 12, 3), np.uint8))
        picture = picture.resize((_SIDE, _SIDE))
    else:
        picture = Image.new("RGB", (_SIDE, _SIDE), background)
    pen = ImageDraw.Draw(picture)
    for corners in random.choice([3, 4, 6, 40], 3).tolist():
        circle = (*random.randint(40, _SIDE - 60, 2).tolist(), random.randint(15, 45))
        pen.regular_polygon(circle, corners, fill=tuple(random.randint(0, 256, 3).tolist()))
    for line in range(seed % 3):
        for left in np.cumsum(random.randint(4, 14, 24)).tolist():
            top = _SIDE - 20 - 16 * line
            pen.rectangle((left, top, left + 1, top + random.randint(4, 10)), fill="#404040")
    return picture
