"""Attention over an image's grid."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from keras_caption.layers import fusion
from keras_caption.layers.active_lanes import active_lanes
from keras_caption.layers.linear import Linear


class AdditiveAttention(keras.Layer):
    """`u . tanh(W_a a_i + W_h h)`, where all of an image's lanes share its keys `W_a a_i`."""

    def __init__(self, value_width: int, query_width: int, units: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.keys = Linear(value_width, units)
        self.query = Linear(query_width, units, use_bias=False)
        self.score = Linear(units, 1, use_bias=False)
        self.built = True

    def call(self, keys: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """`[images, locations, units]`, `[images, lanes, width]` to float32 logits
        `[images, lanes, locations]`."""
        active = active_lanes(state)
        queries = (
            active.spread(active.product(self.query, state), state) if active else self.query(state)
        )
        if _is_fused(keys, state):
            u = self.score.kernel[:, 0]
            return fusion.additive_scores(
                *(tf.cast(each, tf.float32) for each in (keys, queries, u))
            )
        joint = tf.tanh(tf.expand_dims(keys, 1) + tf.expand_dims(queries, 2))
        return tf.cast(tf.squeeze(self.score(joint), -1), tf.float32)


def weighted_sum(weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`[images, lanes, locations]`, `[images, locations, width]` to `[images, lanes, width]`."""
    product = fusion.small_products if _is_fused(values, weights) else tf.matmul
    return product(tf.cast(weights, values.dtype), values)


def _is_fused(grid: tf.Tensor, by_lane: tf.Tensor) -> bool:
    """Only training has active lanes, so no export is fused."""
    values = (grid.shape.num_elements() or 0) * (by_lane.shape[1] or 0)
    is_small = values and max(grid.shape[1], by_lane.shape[1]) <= fusion.MAX_TERMS
    return bool(active_lanes(by_lane) and is_small and fusion.worth_fusing(values))
