"""The word embedding, and the output layer that is its transpose."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from keras_caption.layers.named import NamedWeights
from keras_caption.layers.shapes import flatten, unflatten


class Words(NamedWeights):
    """Embeds tokens, and turns a decoder's output `x` into logits `U^T x + b`.

    It also keeps the mean of `x` over the training data, around which new words are learned.
    """

    def __init__(self, size: int, width: int, tied: bool, **kwargs: Any):
        super().__init__(**kwargs)
        self.size, self.width, self.tied = size, width, tied
        # Rows small enough for the output layer would be faint as inputs.
        self.input_scale = width**0.5
        self.embedding = self._table("embedding")
        self.output_kernel = None if tied else self._table("output_kernel")
        self.bias = self.add_weight((size,), "zeros", name="bias")
        self.mean_output = self.add_weight((width,), "zeros", trainable=False, name="mean_output")
        self.built = True

    @property
    def kernel(self) -> keras.Variable:
        return self.embedding if self.tied else self.output_kernel

    def embed(self, tokens: tf.Tensor, table: tf.Tensor | None = None) -> tf.Tensor:
        rows = tf.gather(tf.identity(self.embedding) if table is None else table, tokens)
        return tf.cast(rows * self.input_scale, self.compute_dtype)

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """`[..., width]` to float32 `[..., size]`."""
        kernel = tf.cast(self.kernel, outputs.dtype)
        return unflatten(_logits(flatten(outputs), kernel, self.bias), outputs)

    def logits_of(self, outputs: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        """`[rows, width]` to the float32 logits of some tokens `[rows, count]` alone."""
        rows, bias = (tf.gather(tf.identity(table), tokens) for table in (self.kernel, self.bias))
        return tf.linalg.matvec(rows, tf.cast(outputs, tf.float32)) + bias

    def cross_entropy(self, outputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Per token, the loss, and what label smoothing of 1 would add to it.

        The second is the target's logit less the mean logit, which needs no pass over all logits.
        """
        kernel, bias = tf.identity(self.kernel), tf.identity(self.bias)
        wide = tf.cast(outputs, tf.float32)
        target = tf.reduce_sum(wide * tf.gather(kernel, targets), -1) + tf.gather(bias, targets)
        mean = tf.linalg.matvec(wide, tf.reduce_mean(kernel, axis=0)) + tf.reduce_mean(bias)
        return _log_partition(outputs, tf.cast(kernel, outputs.dtype), bias) - target, target - mean

    def _table(self, name: str) -> keras.Variable:
        initializer = keras.initializers.RandomNormal(stddev=0.5 / self.input_scale)
        return self.add_weight((self.size, self.width), initializer, name=name)


def _logits(outputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return tf.nn.bias_add(tf.cast(tf.matmul(outputs, kernel, transpose_b=True), tf.float32), bias)


@tf.custom_gradient
def _log_partition(outputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """The logits' log-sum-exp. Its gradient touches `[tokens, size]` only in matrix products."""
    logits = _logits(outputs, kernel, bias)
    probabilities = tf.nn.softmax(logits)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        scale = tf.cast(upstream, outputs.dtype)[:, None]
        narrow = tf.cast(probabilities, outputs.dtype)
        return (
            scale * tf.matmul(narrow, kernel),
            tf.matmul(narrow, scale * outputs, transpose_a=True),
            tf.matmul(upstream[None], probabilities)[0],
        )

    return tf.reduce_max(logits, -1) - tf.math.log(tf.reduce_max(probabilities, -1)), gradient
