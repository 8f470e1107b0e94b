"""CIDEr-D over token ids, inside the graph, as the reward of self-critical training.

The end token counts as a word, so a caption that stops mid-phrase loses its last n-grams.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from keras_caption.shapes import shape_of
from keras_caption.tokens import PAD

_ORDERS = 4
_LENGTH_SIGMA = 6.0
_HASH_BASE = 1_000_003  # Up to trigrams the keys are exact; 4-grams wrap around in int64.


class CiderReward:
    """Word weights come from the batches `[images, lanes, time]` that it is made with."""

    def __init__(self, batches: Iterable[tf.Tensor]):
        seen, images = [], 0
        for tokens in batches:
            keys = np.concatenate([key.numpy() for key in _ngram_keys(tokens)], axis=-1)
            rows = [np.unique(row) for row in keys if row.any()]
            seen += rows
            images += len(rows)
        keys, counts = np.unique(np.concatenate(seen), return_counts=True)
        # An n-gram of one image weighs the same as one never seen, so it needs no entry.
        keys, counts = np.append(keys[counts > 1], np.iinfo(np.int64).max), counts[counts > 1]
        self._rarest = float(np.log(images))
        self._keys = tf.constant(keys)
        self._weights = tf.constant(self._rarest - np.log(np.append(counts, 1)), tf.float32)

    def __call__(self, samples: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        """`[images, samples, time]` against `[images, references, time]`: `[images, samples]`."""
        similarity = tf.add_n(
            [
                self._similarity(*keys)
                for keys in zip(_ngram_keys(samples), _ngram_keys(references), strict=True)
            ]
        )
        sample_lengths, reference_lengths = (
            tf.reduce_sum(tf.cast(tokens != PAD, tf.float32), axis=-1)
            for tokens in (samples, references)
        )
        gap = sample_lengths[:, :, None] - reference_lengths[:, None]
        similarity *= tf.exp(-tf.square(gap) / (2 * _LENGTH_SIGMA**2))
        count = tf.reduce_sum(tf.sign(reference_lengths), axis=1, keepdims=True)
        return 10 / _ORDERS * tf.math.divide_no_nan(tf.reduce_sum(similarity, axis=-1), count)

    def _similarity(self, samples: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        """The clipped cosine of tf-idf vectors for one order: `[images, samples, references]`."""
        own_count, weight, norm = self._vectors(samples)
        _, _, reference_norm = self._vectors(references)
        shared = samples[:, :, None, :, None] == references[:, None, :, None, :]
        reference_count = tf.reduce_sum(tf.cast(shared, tf.float32), axis=-1)
        # The sum runs over positions, so an n-gram that occurs c times is weighted by 1 / c.
        own_count, weight = own_count[:, :, None], weight[:, :, None]
        products = tf.minimum(own_count, reference_count) * reference_count * weight / own_count
        norms = norm[:, :, None] * reference_norm[:, None]
        return tf.math.divide_no_nan(tf.reduce_sum(products, axis=-1), norms)

    def _vectors(self, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Per position, its n-gram's count and squared weight; per caption, the vector's norm."""
        count = tf.reduce_sum(tf.cast(keys[..., None] == keys[..., None, :], tf.float32), axis=-1)
        place = tf.searchsorted(self._keys[None], tf.reshape(keys, [1, -1]))
        place = tf.reshape(place, shape_of(keys))
        known = tf.gather(self._keys, place) == keys
        weight = tf.where(known, tf.gather(self._weights, place), self._rarest)
        weight = tf.where(keys != 0, tf.square(weight), 0.0)
        return count, weight, tf.sqrt(tf.reduce_sum(count * weight, axis=-1))


def _ngram_keys(tokens: tf.Tensor) -> list[tf.Tensor]:
    """For each order, a number for the n-gram that starts at each position, or 0 for none."""
    key = shifted = tf.cast(tokens, tf.int64)
    keys = [key]
    for _ in range(_ORDERS - 1):
        shifted = tf.pad(shifted[:, :, 1:], [[0, 0], [0, 0], [0, 1]])
        key = (key * _HASH_BASE + shifted) * tf.cast(shifted != PAD, tf.int64)
        keys.append(key)
    return keys
