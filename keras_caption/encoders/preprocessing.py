"""What happens to pixels before a backbone sees them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.errors import CaptionError

MAX_IMAGE_SIZE = 2048


@dataclass(frozen=True)
class Preprocessing:
    """`mean` and `std` are on the 0..255 scale, in the network's channel order."""

    image_size: int
    mean: Any
    std: Any
    bgr: bool

    def __post_init__(self) -> None:
        if not isinstance(self.image_size, int) or not 1 <= self.image_size <= MAX_IMAGE_SIZE:
            raise CaptionError(
                f"image_size must be a whole number from 1 to {MAX_IMAGE_SIZE}, "
                f"but is {self.image_size!r}."
            )
        for name in ("mean", "std"):
            values = np.ravel(getattr(self, name)).astype(float)
            usable = np.isfinite(values).all() and (name == "mean" or values.min(initial=1) > 0)
            if len(values) not in (1, 3) or not usable:
                raise CaptionError(
                    f"{name} must be one number or three, and std above 0, "
                    f"but {name} is {getattr(self, name)!r}."
                )
            object.__setattr__(self, name, tuple(np.broadcast_to(values, 3).tolist()))

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        pixels = tf.cast(pixels, tf.float32)
        if self.bgr:
            pixels = tf.reverse(pixels, [-1])
        return (pixels - self.mean) / self.std
