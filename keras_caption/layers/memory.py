"""What a model remembers of its training photos: the means of groups of similar ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.layers import pooling
from keras_caption.layers.features import Features
from keras_caption.layers.named import NamedWeights

MOST_GROUPS = 256

_STAND_INS_PER_GROUP, _FEWEST_STAND_INS, _MOST_STAND_INS = 22, 64, 2048

# Older files hold single photos, which have length 1. A mean is kept shorter than that.
_LONGEST_MEAN, _SHORTEST_PHOTO = 0.99, 0.995
_FEWEST_FOR_FAMILIARITY = 8  # groups; with fewer, it is no longer like that to single photos


def directions(features: Features) -> tf.Tensor:
    """Standardised features to unit vectors `[images, channels]`."""
    return _unit(tf.cast(features.summary, tf.float32))


class PhotoMemory(NamedWeights):
    """Means of the training photos' `directions`, those of the latest run first.

    Confidence compares a photo with them. Rehearsal captions stand-ins that are drawn around
    them, and these are also the counter-examples for a new word.
    """

    def __init__(self, size: int, channels: int):
        super().__init__(autocast=False)
        self.size = size
        self.rows = self.add_weight(
            (size, channels), "zeros", "float16", trainable=False, autocast=False, name="photos"
        )
        # Told the usual familiarity, if an older file has too few photos to go on measuring it.
        self.on_familiarity_lost: Callable[[float], None] = lambda usual: None
        self.built = True

    def nearness(self, features: Features) -> tf.Tensor:
        """`[images, 1]`: the cosine to the nearest group."""
        return tf.reduce_max(self._cosines(features), axis=1, keepdims=True)

    def familiarity(self, features: Features) -> tf.Tensor:
        """`[images, 1]`: how far the nearest group stands out from the others."""
        cosines = self._cosines(features)
        spread = tf.sqrt(tf.reduce_sum(cosines**2, axis=1, keepdims=True) / self.size + 1e-6)
        return tf.reduce_max(cosines, axis=1, keepdims=True) / spread

    def means(self) -> np.ndarray:
        rows = self.rows.numpy().astype(np.float32)
        rows = rows[rows.any(axis=1)]
        is_photo = np.linalg.norm(rows, axis=1) > _SHORTEST_PHOTO
        return np.concatenate([pooling.group_means(rows[is_photo]), rows[~is_photo]])

    def stand_ins(self) -> np.ndarray:
        """Directions like those of the training photos. Without any mean, they lie anywhere."""
        means = self.means()
        count = np.clip(_STAND_INS_PER_GROUP * len(means), _FEWEST_STAND_INS, _MOST_STAND_INS)
        return pooling.stand_ins(means if len(means) else np.zeros((1, means.shape[1])), count)

    def store(self, means: np.ndarray) -> None:
        """Keeps the first so many different ones. Empty slots are zeros."""
        lengths = np.linalg.norm(means, axis=1, keepdims=True) + 1e-9
        means = (means * np.minimum(1, _LONGEST_MEAN / lengths)).astype(np.float16)
        means = means[np.sort(np.unique(means, axis=0, return_index=True)[1])]
        means = means[: min(self.size, MOST_GROUPS)]
        self.rows.assign(np.pad(means, [(0, self.size - len(means)), (0, 0)]))

    def load_own_variables(self, store: Any) -> None:
        """An older file's photos are pooled at once, so that no later file or export has them."""
        super().load_own_variables(store)
        rows, means = self.rows.numpy().astype(np.float32), self.means()
        photos = rows[np.linalg.norm(rows, axis=1) > _SHORTEST_PHOTO]
        if len(photos) and len(means) < _FEWEST_FOR_FAMILIARITY:
            # This is how those files measured it.
            cosines = photos @ rows.T
            nearest = np.sort(cosines)[:, -8:].mean(axis=1)
            self.on_familiarity_lost(float(np.mean(nearest / np.mean(cosines**2, axis=1) ** 0.5)))
        self.store(means)

    def _cosines(self, features: Features) -> tf.Tensor:
        """`[images, slots]`. An empty slot gives 0."""
        means = _unit(tf.cast(self.rows[:MOST_GROUPS], tf.float32))
        return tf.matmul(directions(features), means, transpose_b=True)


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return vectors * tf.math.rsqrt(tf.reduce_sum(tf.square(vectors), -1, keepdims=True) + 1e-6)
