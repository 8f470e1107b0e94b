"""The lanes that a training step computes, and one kernel gradient for all steps.

About a third of a batch's lanes are past their caption's end, and the LSTMs skip them.

Left to itself, TensorFlow makes a kernel-sized gradient at every step and adds them up. Here each
step hands its inputs and its outputs' gradient back as the "gradient" of a slot of zeros, and one
large product after the loop turns all the slots into the kernel's gradient.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_caption.layers.linear import Linear


class Active(NamedTuple):
    pairs: tf.Tensor  # [rows, 2], (image, lane)
    slots: dict[Linear, tuple[tf.Tensor, tf.Tensor]]  # [rows, inputs] and [rows, outputs]

    def apply(self, layer: Linear, rows: tf.Tensor) -> tf.Tensor:
        """`layer(rows)`. It may be called once a step for each layer."""
        weights = (tf.stop_gradient(tf.cast(w, rows.dtype)) for w in (layer.kernel, layer.bias))
        return _product(rows, *weights, *self.slots[layer])


class ActiveSteps:
    """Gives each step of a loop its `Active`, for the mask `real` `[time, images, lanes]`."""

    def __init__(self, real: tf.Tensor, layers: Iterable[Linear]):
        counts = tf.math.count_nonzero(real, axis=[1, 2])

        def by_step(rows: tf.Tensor) -> tf.TensorArray:
            shape = [None, rows.shape[1]]
            array = tf.TensorArray(
                rows.dtype, tf.size(counts), infer_shape=False, element_shape=shape
            )
            return array.split(rows, counts)

        self._pairs = by_step(tf.cast(tf.where(real)[:, 1:], tf.int32))
        self._slots = {
            layer: tuple(map(by_step, _slots(layer, tf.reduce_sum(counts)))) for layer in layers
        }

    def at(self, time: tf.Tensor | int) -> Active:
        slots = {layer: (a.read(time), b.read(time)) for layer, (a, b) in self._slots.items()}
        return Active(self._pairs.read(time), slots)


def _slots(layer: Linear, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    @tf.custom_gradient
    def zeros(kernel: tf.Tensor, bias: tf.Tensor) -> tuple[Any, Any]:
        def gradient(inputs: tf.Tensor, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.matmul(inputs, upstream, transpose_a=True), tf.reduce_sum(upstream, axis=0)

        return tuple(tf.zeros([rows, width], kernel.dtype) for width in kernel.shape), gradient

    return zeros(
        *(tf.cast(tf.identity(w), layer.compute_dtype) for w in (layer.kernel, layer.bias))
    )


@tf.custom_gradient
def _product(rows: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, *_: tf.Tensor) -> tuple[Any, Any]:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        return tf.matmul(upstream, kernel, transpose_b=True), None, None, rows, upstream

    return tf.nn.bias_add(tf.matmul(rows, kernel), bias), gradient
