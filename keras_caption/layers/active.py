"""The lanes that a training step computes, and one kernel gradient for all steps.

About a third of a batch's lanes are past their caption's end. The loop's large products, which a
decoder's layers name in `step_product`, skip them.

Left to itself, TensorFlow makes a kernel-sized gradient at every step and adds them up. Here each
step hands its inputs and its outputs' gradient back as the "gradient" of a slot of zeros, and one
large product after the loop turns all the slots into the kernel's gradient.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_caption.layers.linear import Linear, shape_of

Stacks = list[list[tf.Tensor]]  # per layer, the slots for its inputs and for its outputs


class Active(NamedTuple):
    pairs: tf.Tensor  # [rows, 2], (image, lane)
    operands: dict[Linear, list[tf.Tensor]]  # the arguments of `_product` after the rows

    def apply(self, layer: Linear, values: tf.Tensor) -> tf.Tensor:
        """`layer` on the active rows of `[images, lanes, width]`. Call it once a step."""
        product = _product(tf.gather_nd(values, self.pairs), *self.operands[layer])
        if layer.bias is None:
            return product
        return tf.nn.bias_add(product, tf.cast(layer.bias, product.dtype))

    def spread(self, rows: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        """Back to `[images, lanes, width]`, with zeros in the other lanes."""
        return tf.scatter_nd(self.pairs, rows, [*shape_of(like)[:2], rows.shape[-1]])


class ActiveSteps:
    """Gives each step of a loop its `Active`, for the mask `real` `[time, images, lanes]`.

    The loop carries `stacks` and takes a slot off each. Reading slots by index would make the
    backward pass add up whole lists at every step.
    """

    def __init__(self, real: tf.Tensor, layers: Iterable[Linear]):
        self._real = real
        self._kernels: dict[Linear, list[tf.Tensor]] = {}
        self.stacks: Stacks = []
        counts = tf.math.count_nonzero(real, axis=[1, 2])[::-1]
        for layer in layers:
            kernel = tf.cast(tf.identity(layer.kernel), layer.compute_dtype)
            fixed = tf.stop_gradient(kernel)
            self._kernels[layer] = [fixed, tf.transpose(fixed)]
            self.stacks.append(
                [_stack(rows, counts) for rows in _slots(kernel, tf.reduce_sum(counts))]
            )

    def take(self, time: tf.Tensor | int, stacks: Stacks) -> tuple[Active, Stacks]:
        """The step's `Active`, and what is left of the stacks."""
        operands, left = {}, []
        for (layer, kernels), pair in zip(self._kernels.items(), stacks, strict=True):
            taken = [
                tf.raw_ops.TensorListPopBack(
                    input_handle=stack, element_shape=[-1, width], element_dtype=kernels[0].dtype
                )
                for stack, width in zip(pair, kernels[0].shape, strict=True)
            ]
            operands[layer] = [*map(tf.stop_gradient, kernels), *(each.tensor for each in taken)]
            left.append([each.output_handle for each in taken])
        return Active(tf.cast(tf.where(self._real[time]), tf.int32), operands), left


def _stack(rows: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.TensorListSplit(
        tensor=rows, element_shape=[-1, rows.shape[1]], lengths=counts
    )


def _slots(kernel: tf.Tensor, rows: tf.Tensor) -> list[tf.Tensor]:
    @tf.custom_gradient
    def zeros(kernel: tf.Tensor) -> tuple[Any, Any]:
        def gradient(inputs: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
            return tf.matmul(inputs, upstream, transpose_a=True)

        return [tf.zeros([rows, width], kernel.dtype) for width in kernel.shape], gradient

    return zeros(kernel)


@tf.custom_gradient
def _product(
    rows: tf.Tensor, kernel: tf.Tensor, transposed: tf.Tensor, *slots: tf.Tensor
) -> tuple[Any, Any]:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        return tf.matmul(upstream, transposed), None, None, rows, upstream

    return tf.matmul(rows, kernel), gradient
