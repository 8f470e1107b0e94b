"""Token merging (Bolya et al. 2023): a vision transformer's most alike tokens become one.

Shapes are fixed and every op is one of TFLite's own.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf


class Tokens(NamedTuple):
    values: tf.Tensor  # [tokens, channels], of one image
    sizes: tf.Tensor  # [tokens, 1]: how many patches each stands for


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
