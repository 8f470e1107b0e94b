"""A dense layer that is built at once, from its sizes."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf


class Linear(keras.Layer):
    """`[..., inputs]` to `[..., outputs]` as one matrix product, whatever the leading axes."""

    def __init__(self, inputs: int, outputs: int, use_bias: bool = True, **kwargs: Any):
        super().__init__(**kwargs)
        self.kernel = self.add_weight((inputs, outputs), "glorot_uniform", name="kernel")
        self.bias: Any = self.add_weight((outputs,), "zeros", name="bias") if use_bias else None
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        product = tf.matmul(flatten(values), self.kernel)
        if self.bias is not None:
            product = tf.nn.bias_add(product, self.bias)
        return unflatten(product, values)


def shape_of(values: tf.Tensor) -> list[Any]:
    """Each size as a number where it is known, so that exported graphs keep fixed shapes."""
    return [
        tf.shape(values)[axis] if size is None else size for axis, size in enumerate(values.shape)
    ]


def flatten(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[-1]])


def unflatten(rows: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, [*shape_of(like)[:-1], rows.shape[-1]])


def per_lane(values: tf.Tensor, lanes: int) -> tf.Tensor:
    """`[images, width]` to `[images, lanes, width]`."""
    return tf.tile(values[:, None], [1, lanes, 1])
