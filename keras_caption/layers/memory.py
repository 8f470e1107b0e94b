"""The training photos that a model remembers."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from keras_caption.layers.features import Features
from keras_caption.layers.named import NamedWeights

_NEIGHBOURS = 8


def directions(features: Features) -> tf.Tensor:
    """Standardised features to unit vectors `[images, channels]`."""
    summary = tf.cast(features.summary, tf.float32)
    return summary * tf.math.rsqrt(tf.reduce_sum(tf.square(summary), -1, keepdims=True) + 1e-6)


class PhotoMemory(NamedWeights):
    """The `directions` of up to `size` training photos, the latest first.

    Rehearsal captions them, confidence compares a photo with them, and they are the
    counter-examples for a new word.
    """

    def __init__(self, size: int, channels: int):
        super().__init__(autocast=False)
        self.size = size
        self.photos = self.add_weight(
            (size, channels), "zeros", "float16", trainable=False, autocast=False, name="photos"
        )
        self.built = True

    def likeness(self, features: Features) -> tuple[tf.Tensor, tf.Tensor]:
        """Both `[images, 1]`: the mean cosine to the nearest photos, and the spread over all."""
        remembered = tf.cast(self.photos, tf.float32)
        cosines = tf.matmul(directions(features), remembered, transpose_b=True)
        nearest = tf.math.top_k(cosines, min(_NEIGHBOURS, self.size)).values
        spread = tf.sqrt(tf.reduce_mean(tf.square(cosines), axis=1, keepdims=True) + 1e-6)
        return tf.reduce_mean(nearest, axis=1, keepdims=True), spread

    def remembered(self) -> np.ndarray:
        photos = self.photos.numpy().astype(np.float32)
        return photos[photos.any(axis=1)]

    def store(self, photos: np.ndarray) -> None:
        """Keeps the first so many different ones. Empty slots are zeros."""
        photos = photos.astype(np.float16)
        photos = photos[np.sort(np.unique(photos, axis=0, return_index=True)[1])]
        slots = np.zeros(self.photos.shape, np.float16)
        slots[: len(photos)] = photos[: len(slots)]
        self.photos.assign(slots)
