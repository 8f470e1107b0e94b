"""What a decoder sees of an image: any encoder's features, brought to one scale."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.layers.named import NamedWeights

_VARIANCE_FLOOR = 0.1  # of the mean variance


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


class Standardize(NamedWeights):
    """Packed features to `Features` of zero mean and unit variance per part and channel."""

    def __init__(self, feature_shape: tuple[int, int], **kwargs: Any):
        super().__init__(autocast=False, **kwargs)
        rows, channels = self.feature_shape = feature_shape
        shape, fixed = (min(rows, 2), channels), {"trainable": False, "autocast": False}
        self.mean = self.add_weight(shape, "zeros", name="mean", **fixed)
        self.scale = self.add_weight(shape, "ones", name="scale", **fixed)
        self.built = True

    def is_adapted(self) -> bool:
        return bool(np.any(self.mean.numpy()))

    def adapt(self, packed: np.ndarray) -> None:
        parts = [part.astype(np.float32) for part in (packed[:, :1], packed[:, 1:]) if part.size]
        variance = np.stack([part.var(axis=(0, 1)) for part in parts])
        power = np.mean(np.square(parts[-1]))
        # A channel that is silent in this sample must not explode on another photo.
        floor = _VARIANCE_FLOOR * variance.mean(axis=1, keepdims=True) + 1e-3 * power + 1e-12
        self.mean.assign(np.stack([part.mean(axis=(0, 1)) for part in parts]))
        self.scale.assign((variance + floor) ** -0.5)

    def call(self, packed: tf.Tensor) -> Features:
        def scaled(part: tf.Tensor, row: int) -> tf.Tensor:
            centred = tf.cast(part, tf.float32) - self.mean[row]
            return tf.cast(centred * self.scale[row], self.compute_dtype)

        summary, grid = Features.unpack(packed)
        return Features(scaled(summary, 0), None if grid is None else scaled(grid, 1))

    def restored(self, features: Features) -> tf.Tensor:
        """The encoder's own summaries `[images, channels]`."""
        return tf.cast(features.summary, tf.float32) / self.scale[0] + self.mean[0]

    def summaries_toward(self, directions: np.ndarray) -> np.ndarray:
        """The encoder's summaries that standardise to these unit vectors at the usual length."""
        length = np.sqrt(directions.shape[1] / (1 + _VARIANCE_FLOOR))
        return length * directions / self.scale.numpy()[0] + self.mean.numpy()[0]
