"""What a decoder sees of an image."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf


class Features(NamedTuple):
    """Encoders, the cache and TFLite pack both parts as `[images, 1 + locations, channels]`."""

    summary: tf.Tensor  # [images, channels]
    grid: tf.Tensor | None  # [images, locations, channels], row by row; None with `grid_size=0`

    @classmethod
    def unpack(cls, packed: tf.Tensor) -> Features:
        return cls(packed[:, 0], packed[:, 1:] if packed.shape[1] > 1 else None)

    def pack(self) -> tf.Tensor:
        summary = tf.expand_dims(self.summary, 1)
        return summary if self.grid is None else tf.concat([summary, self.grid], axis=1)

    def vector(self) -> tf.Tensor:
        """`[images, sizes.vector]`, for decoders without attention: summary and grid mean."""
        if self.grid is None:
            return self.summary
        return tf.concat([self.summary, tf.reduce_mean(self.grid, axis=1)], axis=-1)
