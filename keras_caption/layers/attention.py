"""Attention over an image's grid."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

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
        joint = tf.tanh(tf.expand_dims(keys, 1) + tf.expand_dims(self.query(state), 2))
        return tf.cast(tf.squeeze(self.score(joint), -1), tf.float32)
