"""What attention pictures and the report share: checked maps and shrunken photos."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image

from keras_caption.errors import CaptionError


def relative_maps(attention: np.ndarray, words: Sequence[str]) -> np.ndarray:
    """`[words, rows, columns]` from 0 to 1, each word's map divided by its own peak."""
    maps = np.asarray(attention, dtype=np.float32)
    if maps.ndim != 3 or len(maps) != len(words) or 0 in maps.shape[1:]:
        raise CaptionError(
            f"The attention has shape {maps.shape}, for {len(words)} words. "
            "Give one grid for each word: [words, rows, columns]."
        )
    maps = np.nan_to_num(maps).clip(min=0)
    return maps / np.maximum(maps.max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny)


def fitted(photo: Image.Image, longest_side: int) -> Image.Image:
    """An RGB copy in the photo's own shape."""
    scale = longest_side / max(photo.size)
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    return photo.convert("RGB").resize(size, Image.Resampling.LANCZOS, reducing_gap=2.0)
