"""The word embedding, and the output layer that is its transpose."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from keras_caption.layers.linear import flatten, unflatten


class Words(keras.Layer):
    """Embeds tokens, and turns a decoder's output `x` into logits `U^T x + b`.

    It also keeps what learning new words needs of the training data: the mean of `x`, and a
    sample of `x` at places where some other word was right.
    """

    def __init__(self, size: int, width: int, tied: bool, memory_size: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.size, self.width, self.tied = size, width, tied
        # Rows small enough for the output layer would be faint as inputs.
        self.input_scale = width**0.5
        self.embedding = self._table("embedding")
        self.output_kernel = None if tied else self._table("output_kernel")
        self.bias = self.add_weight((size,), "zeros", name="bias")
        self.mean_output = self.add_weight((width,), "zeros", trainable=False, name="mean_output")
        self.memory = self.add_weight(
            (memory_size, width), "zeros", dtype="float16", trainable=False, name="memory"
        )
        self.built = True

    @property
    def kernel(self) -> keras.Variable:
        return self.embedding if self.tied else self.output_kernel

    def embed(self, tokens: tf.Tensor) -> tf.Tensor:
        # Through identity, the gradient is dense, like the one from the output side.
        rows = tf.gather(tf.identity(self.embedding), tokens)
        return tf.cast(rows * self.input_scale, self.compute_dtype)

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """`[..., width]` to float32 `[..., size]`."""
        kernel = tf.cast(self.kernel, outputs.dtype)
        product = tf.cast(tf.matmul(flatten(outputs), kernel, transpose_b=True), tf.float32)
        return unflatten(tf.nn.bias_add(product, self.bias), outputs)

    def cross_entropy(self, outputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Per token, the loss, and what label smoothing of 1 would add to it.

        The second is the target's logit less the mean logit, which needs no pass over all logits.
        """
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, self.logits(outputs))
        kernel, bias = tf.identity(self.kernel), tf.identity(self.bias)
        direction = tf.gather(kernel, targets) - tf.reduce_mean(kernel, axis=0)
        margin = tf.reduce_sum(tf.cast(outputs, tf.float32) * direction, axis=-1)
        return loss, margin + tf.gather(bias, targets) - tf.reduce_mean(bias)

    def _table(self, name: str) -> keras.Variable:
        initializer = keras.initializers.RandomNormal(stddev=0.5 / self.input_scale)
        return self.add_weight((self.size, self.width), initializer, name=name)
