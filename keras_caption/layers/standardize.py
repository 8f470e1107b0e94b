"""Bringing any encoder's features to one scale."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf


class Standardize(keras.Layer):
    """Zero mean and unit variance per channel, for the summary and for the grid."""

    def __init__(self, shape: tuple[int, int], **kwargs: Any):
        super().__init__(autocast=False, **kwargs)
        self._part_of_row = [0] + [1] * (shape[0] - 1)
        fixed = {"trainable": False, "autocast": False}
        self.mean = self.add_weight((2, shape[1]), "zeros", name="mean", **fixed)
        self.scale = self.add_weight((2, shape[1]), "ones", name="scale", **fixed)
        self.built = True

    def is_adapted(self) -> bool:
        return bool(np.any(self.mean.numpy()))

    def adapt(self, features: np.ndarray) -> None:
        parts = [part.astype(np.float32) for part in (features[:, :1], features[:, 1:])]
        variance = np.stack([part.var(axis=(0, 1)) for part in parts])
        power = np.mean(np.square(parts[1]))
        # A channel that is silent in this sample must not explode on another photo.
        floor = 0.1 * variance.mean(axis=1, keepdims=True) + 1e-3 * power + 1e-12
        self.mean.assign(np.stack([part.mean(axis=(0, 1)) for part in parts]))
        self.scale.assign((variance + floor) ** -0.5)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        rows = list(self._part_of_row)
        centred = tf.cast(features, tf.float32) - tf.gather(self.mean, rows)
        return tf.cast(centred * tf.gather(self.scale, rows), self.compute_dtype)
