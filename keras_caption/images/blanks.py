"""Pictures in which there is nothing to see, and of which no caption can be right."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

_BLUR_RADII = (0.03, 0.12)  # as shares of the picture's side
_NOISE_GRAINS = (1, 2, 4)  # in pixels


def blank_pictures(photos: Sequence[np.ndarray], seed: int = 0) -> dict[str, np.ndarray]:
    """`blurred` copies of square uint8 photos, and half as many `flat` and `noise` pictures."""
    random, side, count = np.random.default_rng(seed), len(photos[0]), max(2, len(photos) // 2)
    colours = [(0, 0, 0), (255, 255, 255), *random.integers(0, 256, (count - 2, 3))]
    radii = side * np.geomspace(*_BLUR_RADII, len(photos))
    blurred = (
        Image.fromarray(photo).filter(ImageFilter.GaussianBlur(float(radius)))
        for photo, radius in zip(photos, radii, strict=True)
    )
    return {
        "flat": np.stack([np.full((side, side, 3), colour, np.uint8) for colour in colours]),
        "noise": np.stack([_noise(random, side) for _ in range(count)]),
        "blurred": np.stack(list(map(np.asarray, blurred))),
    }


def _noise(random: np.random.Generator, side: int) -> np.ndarray:
    cells, channels = max(1, side // random.choice(_NOISE_GRAINS)), random.choice([1, 3])
    values = random.normal(
        random.uniform(60, 190), random.uniform(15, 90), (cells, cells, channels)
    )
    coarse = np.broadcast_to(values, (cells, cells, 3)).clip(0, 255).astype(np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((side, side)))
