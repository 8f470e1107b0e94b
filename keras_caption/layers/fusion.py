"""XLA for additive attention in training, the one part of a step where it wins on a CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

# Below this many values, compiling takes longer than a run would save.
MIN_VALUES = 200_000
MAX_TERMS = 256  # Sums over locations and over lanes are written out, term by term.

_LARGEST_HALF_EXPONENT = 40.0  # exp(80) and exp(-80) are still normal numbers in float32.


def worth_fusing(values: int) -> bool:
    """For elementwise work of a fixed shape, which TensorFlow does in a pass per operation."""
    on_cpu = not tf.config.get_visible_devices("GPU")
    return values >= MIN_VALUES and on_cpu and tf.test.is_built_with_xla()


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False)


@tf.custom_gradient
def small_products(left: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """`tf.matmul` of a batch of matrices with few rows, for which TensorFlow's kernel is slow."""

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _dot_products(upstream, right), tf.matmul(left, upstream, transpose_a=True)

    return _weighted_rows(tf.stop_gradient(left), tf.stop_gradient(right)), gradient


@fused
def _weighted_rows(weights: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    return _sum_over_rows(lambda row: row, rows, weights)


@fused
def _dot_products(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(left[:, :, None] * right[:, None], axis=-1)


@tf.custom_gradient
def additive_scores(keys: tf.Tensor, queries: tf.Tensor, u: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """`u . tanh(k + q)` for every location's key and every lane's query of each image.

    With `s = 1 / (1 + exp(2k) exp(2q))`, the tanh is `1 - 2s` and its slope `4s(1 - s)`. A pair
    then costs one division, which is cheaper to do again than to store for the backward pass.
    """
    k, q, logits = _scores(*map(tf.stop_gradient, (keys, queries, u)))

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Apart, as XLA would store what they share.
        by_location = tf.transpose(upstream, [0, 2, 1])
        of_u = tf.reduce_sum(_tanhs(k, q, upstream), [0, 1])
        return _slopes(k, q, u, by_location), _slopes(q, k, u, upstream), of_u

    return logits, gradient


@fused
def _scores(keys: tf.Tensor, queries: tf.Tensor, u: tf.Tensor) -> tuple[tf.Tensor, ...]:
    limit = _LARGEST_HALF_EXPONENT
    k, q = (tf.exp(2 * tf.clip_by_value(each, -limit, limit)) for each in (keys, queries))
    return k, q, tf.reduce_sum(u) - 2 * tf.reduce_sum(u / (1 + k[:, None] * q[:, :, None]), -1)


@fused
def _slopes(own: tf.Tensor, others: tf.Tensor, u: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    def slope(other: tf.Tensor) -> tf.Tensor:
        s = 1 / (1 + own * other)
        return s - s * s

    return 4 * u * _sum_over_rows(slope, others, upstream)


@fused
def _tanhs(k: tf.Tensor, q: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    return _sum_over_rows(lambda key: 1 - 2 / (1 + q * key), k, upstream)


def _sum_over_rows(
    term: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    """`[images, n, width]`, for `rows` `[images, m, width]` and `weights` `[images, n, m]`.

    XLA adds several times as fast as it reduces an inner axis or multiplies small matrices.
    """
    count = rows.shape[1]
    pairs = zip(tf.split(rows, count, 1), tf.split(weights, count, 2), strict=True)
    return tf.add_n([weight * term(row) for row, weight in pairs])
