"""Token merging (Bolya et al. 2023): a vision transformer's most alike tokens become one.

Shapes are fixed, and tokens are chosen by comparisons and moved by a product, since LiteRT's GPU
accelerator does not run sorting and gathering right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

# By block. The first ones' tokens are still too raw to compare. Chosen on the everyday val split.
MERGES = (0, 0, 0, 18, 18, 18, 14, 14, 14, 14, 10, 0)


class Tokens(NamedTuple):
    values: tf.Tensor  # [1, tokens, channels]
    sizes: tf.Tensor  # [1, tokens, 1]: how many patches each stands for


def summary(tower: keras.Model, pixels: tf.Tensor, merges: Sequence[int] = MERGES) -> tf.Tensor:
    """Scaled pixels `[1, size, size, 3]` to `[1, channels]`, from fewer and fewer tokens."""
    _, embedding, *blocks, norm, head, _ = tower.layers
    values, sizes = embedding(pixels), None
    for block, count in zip(blocks, merges, strict=True):
        values = block.attend(values, sizes)
        if count:
            sizes = tf.ones([1, values.shape[1], 1]) if sizes is None else sizes
            values, sizes = merged(Tokens(values, sizes), block.layer_norm2(values), count)
        values = block.feed_forward(values)
    return tf.squeeze(head(norm(values), sizes), 1)


def merged(tokens: Tokens, likeness: tf.Tensor, count: int) -> Tokens:
    """`count` fewer tokens, and at most half. They are compared by the cosine of `likeness`.

    Every other token finds its nearest among the rest, and the closest pairs are averaged.
    """
    units = likeness * tf.math.rsqrt(tf.reduce_sum(likeness * likeness, 2, keepdims=True) + 1e-12)
    cosines = tf.matmul(units[:, ::2], units[:, 1::2], transpose_b=True)
    _, movers, others = cosines.shape
    nearest = tf.reduce_max(cosines, axis=2, keepdims=True)
    ranks = _ranks(nearest)
    # Of equally near partners, the first is taken.
    claims = _one_if(cosines >= nearest) * np.arange(others, 0, -1, dtype=np.float32)
    partners = _one_if(claims >= tf.reduce_max(claims, axis=2, keepdims=True))
    own_places = tf.nn.relu(1 - tf.abs(ranks - np.arange(count, movers, dtype=np.float32)))
    is_leaving = tf.minimum(tf.nn.relu(count - ranks), 1)
    routes = tf.transpose(tf.concat([own_places, partners * is_leaving], axis=2), [0, 2, 1])

    def summed(values: tf.Tensor) -> tf.Tensor:
        in_place = tf.pad(values[:, 1::2], [[0, 0], [movers - count, 0], [0, 0]])
        return tf.matmul(routes, values[:, ::2]) + in_place

    sizes = summed(tokens.sizes)
    return Tokens(summed(tokens.values * tokens.sizes) * (1 / sizes), sizes)


def _ranks(column: tf.Tensor) -> tf.Tensor:
    """For each of `[1, count, 1]`, how many are larger, or equal and earlier."""
    gaps = tf.transpose(column, [0, 2, 1]) - column
    is_earlier = np.tri(column.shape[1], k=-1, dtype=np.float32)
    is_ahead = tf.maximum(_one_if(gaps > 0), _one_if(gaps >= 0) * is_earlier)
    return tf.reduce_sum(is_ahead, axis=2, keepdims=True)


def _one_if(condition: tf.Tensor) -> tf.Tensor:
    return tf.cast(condition, tf.float32)
