"""A dense layer that is built at once, from its sizes."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from keras_caption.layers.named import NamedWeights
from keras_caption.layers.shapes import flatten, unflatten


class Linear(NamedWeights):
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
