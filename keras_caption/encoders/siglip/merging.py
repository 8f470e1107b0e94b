"""Token merging (Bolya et al. 2023): a vision transformer's most alike tokens become one.

Shapes are fixed and every op is one of TFLite's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

# By block. The first ones' tokens are still too raw to compare. Chosen on the everyday val split.
MERGES = (0, 0, 0, 18, 18, 18, 14, 14, 14, 14, 10, 0)


class Tokens(NamedTuple):
    values: tf.Tensor  # [tokens, channels], of one image
    sizes: tf.Tensor  # [tokens, 1]: how many patches each stands for


def summary(tower: keras.Model, pixels: tf.Tensor, merges: Sequence[int] = MERGES) -> tf.Tensor:
    """Scaled pixels `[1, size, size, 3]` to `[1, channels]`, from fewer and fewer tokens."""
    _, embedding, *blocks, norm, head, _ = tower.layers
    values, sizes = embedding(pixels), None
    for block, count in zip(blocks, merges, strict=True):
        values = block.attend(values, sizes)
        if count:
            sizes = tf.ones([values.shape[1], 1]) if sizes is None else sizes
            likeness = tf.squeeze(block.layer_norm2(values), 0)
            fewer, sizes = merged(Tokens(tf.squeeze(values, 0), sizes), likeness, count)
            values = tf.expand_dims(fewer, 0)
        values = block.feed_forward(values)
    return tf.squeeze(head(norm(values), sizes), 1)


def merged(tokens: Tokens, likeness: tf.Tensor, count: int) -> Tokens:
    """`count` fewer tokens, and at most half. They are compared by the cosine of `likeness`.

    Every other token finds its nearest among the rest, and the closest pairs are averaged.
    """
    units = likeness * tf.math.rsqrt(tf.reduce_sum(likeness * likeness, 1, keepdims=True) + 1e-12)
    cosines = tf.matmul(units[::2], units[1::2], transpose_b=True)
    order = tf.math.top_k(tf.reduce_max(cosines, axis=1), cosines.shape[0]).indices
    leaving, staying = order[:count], order[count:]
    partners = tf.one_hot(tf.argmax(tf.gather(cosines, leaving), 1, tf.int32), cosines.shape[1])

    def summed(values: tf.Tensor) -> tf.Tensor:
        arriving = tf.matmul(partners, tf.gather(values, 2 * leaving), transpose_a=True)
        return tf.concat([tf.gather(values, 2 * staying), values[1::2] + arriving], axis=0)

    sizes = summed(tokens.sizes)
    return Tokens(summed(tokens.values * tokens.sizes) * (1 / sizes), sizes)
