"""A speed trick for training's time loop, which layers find through `active_lanes`.

About a third of a batch's lanes are past their caption's end, and the large products skip them.

Left to itself, TensorFlow also makes a kernel-sized gradient at every step and adds them up. Here
each product hands its inputs and its outputs' gradient back as the "gradient" of a slot of zeros,
and one large product after the loop turns all the slots into the kernel's gradient. A slot serves
one product, and a product that finds none is computed the ordinary way.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from keras_caption.layers.linear import Linear
from keras_caption.layers.shapes import shape_of

Stacks = list[list[tf.Tensor]]  # per product, the slots for its inputs and for its outputs
Operands = tuple[Linear, list[tf.Tensor]]  # a layer, and `_product`'s arguments after the rows

_IN_USE: ContextVar[ActiveLanes | None] = ContextVar("active_lanes", default=None)


def pays_off() -> bool:
    """Only on a CPU. Shapes that change at every step make an accelerator wait for its host."""
    return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


def active_lanes(values: tf.Tensor) -> ActiveLanes | None:
    """The lanes that count in `values` `[images, lanes, width]`, inside a step of training."""
    active = _IN_USE.get()
    return active if active and active.describes(values) else None


class ActiveLanes:
    """The lanes of one step whose captions go on, from the mask `real` `[images, lanes]`."""

    def __init__(self, real: tf.Tensor, operands: Sequence[Operands] = ()):
        self.pairs = tf.cast(tf.where(real), tf.int32)  # [rows, 2], (image, lane)
        self.layers_used: list[Linear] = []
        self._shape, self._graph = real.shape, tf.compat.v1.get_default_graph()
        self._unused = list(operands)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(token)

    def describes(self, values: tf.Tensor) -> bool:
        """A branch or loop inside the step is another graph, which may run any number of times."""
        same_graph = tf.compat.v1.get_default_graph() is self._graph
        return same_graph and self._shape.is_compatible_with(values.shape[:-1])

    def product(self, layer: Linear, values: tf.Tensor) -> tf.Tensor:
        """`layer` on the active lanes of `[images, lanes, width]`, as `[rows, outputs]`."""
        self.layers_used.append(layer)
        rows = tf.gather_nd(values, self.pairs)
        if not self._unused or self._unused[0][0] is not layer:
            return layer(rows)
        product = _product(rows, *self._unused.pop(0)[1])
        if layer.bias is None:
            return product
        return tf.nn.bias_add(product, tf.cast(layer.bias, product.dtype))

    def spread(self, rows: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        """Back to `[images, lanes, width]`, with zeros in the other lanes."""
        return tf.scatter_nd(self.pairs, rows, [*shape_of(like)[:2], rows.shape[-1]])


class GradientSlots:
    """A slot per step of the mask `real` `[time, images, lanes]` for each product in `layers`.

    The loop carries `stacks` and takes a slot off each. Reading slots by index would make the
    backward pass add up whole lists at every step.
    """

    def __init__(self, real: tf.Tensor, layers: Sequence[Linear]):
        self._kernels: list[tuple[Linear, tf.Tensor]] = []
        self.stacks: Stacks = []
        counts = tf.math.count_nonzero(real, axis=[1, 2])[::-1]
        for layer in layers:
            kernel = tf.cast(tf.identity(layer.kernel), layer.compute_dtype)
            self._kernels.append((layer, tf.stop_gradient(kernel)))
            slots = _slots(kernel, tf.reduce_sum(counts))
            self.stacks.append([_stack(rows, counts) for rows in slots])

    def take(self, stacks: Stacks) -> tuple[list[Operands], Stacks]:
        """The next step's operands, and what is left of the stacks."""
        operands, left = [], []
        for (layer, kernel), pair in zip(self._kernels, stacks, strict=True):
            taken = [
                tf.raw_ops.TensorListPopBack(
                    input_handle=stack, element_shape=[-1, width], element_dtype=kernel.dtype
                )
                for stack, width in zip(pair, kernel.shape, strict=True)
            ]
            slots = [each.tensor for each in taken]
            operands.append((layer, [tf.stop_gradient(kernel), *slots]))
            left.append([each.output_handle for each in taken])
        return operands, left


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
def _product(rows: tf.Tensor, kernel: tf.Tensor, *slots: tf.Tensor) -> tuple[Any, Any]:
    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        # With a transposed kernel on the right, so few rows can take five times as long.
        return tf.transpose(tf.matmul(kernel, upstream, transpose_b=True)), None, rows, upstream

    return tf.matmul(rows, kernel), gradient
