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

# Older files hold single photos, which have length 1. Today's rows are kept shorter than that.
_LONGEST_ROW, _SHORTEST_PHOTO = 0.99, 0.995
_SAME_GROUP = 0.85  # a cosine
_FEWEST_FOR_FAMILIARITY = 8  # groups; with fewer, it is no longer like that to single photos


def directions(features: Features) -> tf.Tensor:
    """Standardised features to unit vectors `[images, channels]`."""
    return _unit(tf.cast(features.summary, tf.float32))


class PhotoMemory(NamedWeights):
    """Means of the training photos' `directions`, those of the latest run first.

    Confidence compares a photo with them. Rehearsal captions stand-ins that are drawn around
    them, and these are also the counter-examples for a new word.

    A preset has single photos of its public data in the slots after the means, as rehearsing real
    photos keeps about five points more of CIDEr. Training never writes to those slots.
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
        is_photo = np.linalg.norm(rows, axis=1) > _SHORTEST_PHOTO
        is_mean = rows.any(axis=1) & ~is_photo & (np.arange(self.size) < MOST_GROUPS)
        return np.concatenate([pooling.group_means(rows[is_photo]), rows[is_mean]])

    def public_photos(self) -> np.ndarray:
        rows = self.rows.numpy()[MOST_GROUPS:].astype(np.float32)
        return rows[rows.any(axis=1) & (np.linalg.norm(rows, axis=1) <= _SHORTEST_PHOTO)]

    def stand_ins(self) -> np.ndarray:
        """Directions like those of the training photos. Without any mean, they lie anywhere."""
        means = self.means()
        return _drawn(means if len(means) else np.zeros((1, means.shape[1])))

    def to_rehearse(self) -> np.ndarray:
        """Stand-ins for the groups that the public photos do not make up, and then those photos."""
        means, public = self.means(), pooling.unit(self.public_photos())
        if not len(public):
            return self.stand_ins()
        centres = pooling.unit(means)
        members = np.argmax(centres @ public.T, axis=0) == np.arange(len(means))[:, None]
        own = means[np.sum(pooling.unit(members @ public) * centres, axis=1) < _SAME_GROUP]
        return np.concatenate([_drawn(own), public]) if len(own) else public

    def store(self, means: np.ndarray, public: np.ndarray | None = None) -> None:
        """Keeps the first so many different means. The public photos stay, unless given."""
        public = self.public_photos() if public is None else public
        means = _shortened(means)
        means = means[np.sort(np.unique(means, axis=0, return_index=True)[1])]
        rows = np.zeros(self.rows.shape, np.float16)
        for slots, values in (
            (rows[:MOST_GROUPS], means),
            (rows[MOST_GROUPS:], _shortened(public)),
        ):
            slots[: len(values)] = values[: len(slots)]
        self.rows.assign(rows)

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


def _drawn(means: np.ndarray) -> np.ndarray:
    count = np.clip(_STAND_INS_PER_GROUP * len(means), _FEWEST_STAND_INS, _MOST_STAND_INS)
    return pooling.stand_ins(means, count)


def _shortened(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9
    return (rows * np.minimum(1, _LONGEST_ROW / lengths)).astype(np.float16)


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return vectors * tf.math.rsqrt(tf.reduce_sum(tf.square(vectors), -1, keepdims=True) + 1e-6)
