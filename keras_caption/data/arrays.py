"""Photos that come as arrays or tensors. Tensors are known by their methods, not by a library."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from keras_caption.errors import CaptionError

# Bicubic resizing leaves floats a little outside their range.
_OVERSHOOT = 0.25


def plain_value(value: Any) -> Any:
    """A tensor as an array, or as the bytes, text or number that it holds. The rest is kept."""
    if hasattr(value, "numpy"):
        value = value.numpy()
    elif hasattr(value, "__array__"):
        value = np.asarray(value)
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value


def image_from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_picture = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not is_picture or not array.size or not np.can_cast(array.dtype, np.float64):
        raise CaptionError(
            "A photo array must hold numbers, such as uint8, with the shape [height, width] or "
            f"[height, width, 1, 3 or 4 channels]; got {array.dtype} {list(array.shape)}."
        )
    return Image.fromarray(array if array.dtype == np.uint8 else _eight_bit(array))


def _eight_bit(array: np.ndarray) -> np.ndarray:
    """Whole numbers, such as `img_to_array` gives, run to 255 even in a very dark photo."""
    values = array.astype(np.float32)
    lowest, highest = values.min(), values.max()
    are_fractions = highest < 2 and (values != values.round()).any()
    white = 1 if are_fractions or array.dtype == bool else 255
    if not -_OVERSHOOT * highest <= lowest <= highest <= (1 + _OVERSHOOT) * white:
        raise CaptionError(
            "A photo array's values must run from 0 to 255, or from 0 to 1, but these run from "
            f"{lowest:g} to {highest:g}. Pass the photo as it was before any preprocessing."
        )
    return (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
