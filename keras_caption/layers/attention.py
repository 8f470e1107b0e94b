"""Attention over an image's grid."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from keras_caption.layers.active_lanes import active_lanes
from keras_caption.layers.fusion import fused, worth_fusing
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
        active = active_lanes(state)  # Only training has them, so no export is fused.
        queries = (
            active.spread(active.product(self.query, state), state) if active else self.query(state)
        )
        if active and worth_fusing((keys.shape.num_elements() or 0) * (state.shape[1] or 0)):
            logits = _fused_scores(keys, queries, tf.cast(self.score.kernel[:, 0], keys.dtype))
        else:
            logits = tf.squeeze(self.score(_joint(keys, queries)), -1)
        return tf.cast(logits, tf.float32)


def _joint(keys: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
    return tf.tanh(tf.expand_dims(keys, 1) + tf.expand_dims(queries, 2))


@tf.custom_gradient
def _fused_scores(keys: tf.Tensor, queries: tf.Tensor, u: tf.Tensor) -> tuple[tf.Tensor, Any]:
    joint, logits = _forward(*map(tf.stop_gradient, (keys, queries, u)))
    return logits, lambda upstream: _backward(joint, u, upstream)


@fused
def _forward(keys: tf.Tensor, queries: tf.Tensor, u: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    joint = _joint(keys, queries)
    logits = tf.linalg.matvec(tf.reshape(joint, [-1, u.shape[0]]), u)
    return joint, tf.reshape(logits, joint.shape[:-1])


@fused
def _backward(joint: tf.Tensor, u: tf.Tensor, upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
    slope = 1 - joint * joint
    return (
        u * tf.add_n(tf.unstack(upstream[..., None] * slope, axis=1)),
        u * tf.einsum("ilp,ilpu->ilu", upstream, slope),
        tf.einsum("ilp,ilpu->u", upstream, joint),
    )
