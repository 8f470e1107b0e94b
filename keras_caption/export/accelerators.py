"""Rewriting an encoder's graph into operations that LiteRT's GPU accelerator runs, and runs right.

This follows the conversion, since the converter moves reshapes about as it likes. So it also serves
a user's own backbone. No result changes on a CPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_caption.export.model_graph import ModelGraph, Op

_RANK = 4  # The accelerator holds every tensor as [batch, height, width, channels].

Rewrite = Callable[[ModelGraph, Any], Iterator[Any]]  # to the operations that take one's place


def rewrite(model: ModelGraph) -> None:
    operations: list[Any] = []
    for operation in model.graph.operators:
        replace = _REWRITES.get(model.kind(operation))
        if replace and all(map(model.has_fixed_shape, [*operation.inputs, *operation.outputs])):
            operations += replace(model, operation)
        else:
            operations.append(operation)
    model.graph.operators = operations
    model.drop_unread_constants()


def _with_aligned_axes(model: ModelGraph, operation: Any) -> Iterator[Any]:
    """Arithmetic on two tensors, whose axes the accelerator would pair wrongly without an error.

    It takes the first axis of any tensor for the batch, and a constant for one without a batch.
    """
    (output,) = operation.outputs
    shape = model.shape(output)

    def is_misread(tensor: int) -> bool:
        own = model.shape(tensor)
        if model.values(tensor) is None:
            return len(own) != len(shape)
        return math.prod(own[:-1]) > 1 and (len(own) != len(shape) or own[0] > 1)

    if len(shape) > _RANK or not any(map(is_misread, operation.inputs)):
        yield operation
        return
    rank = len(shape) if len(shape) > 2 and shape[0] == 1 else _RANK
    inputs = []
    for tensor in operation.inputs:
        full = _padded(model.shape(tensor), rank)
        if (values := model.values(tensor)) is not None:
            inputs.append(model.constant(values.reshape(full)))
        elif full == model.shape(tensor):
            inputs.append(tensor)
        else:
            inputs.append(model.like(tensor, full))
            yield _reshape(model, tensor, inputs[-1])
    operation.inputs = inputs
    yield operation
    if rank != len(shape):
        operation.outputs = [model.like(output, _padded(shape, rank))]
        yield _reshape(model, operation.outputs[0], output)


def _with_constant_on_the_right(model: ModelGraph, operation: Any) -> Iterator[Any]:
    """A product with a constant on the left would stay on the CPU. So AB becomes (BᵀAᵀ)ᵀ."""
    (left, right), (output,) = operation.inputs, operation.outputs
    options = operation.builtinOptions
    if (values := model.values(left)) is None:
        yield operation
        return
    if not options.adjY:
        yield (turn := _transpose(model, right, model.like(right, _turned(model.shape(right)))))
        right = turn.outputs[0]
    operation.inputs = [right, model.constant(values if options.adjX else values.swapaxes(-1, -2))]
    operation.outputs = [model.like(output, _turned(model.shape(output)))]
    options.adjX = options.adjY = False
    yield operation
    yield _transpose(model, operation.outputs[0], output)


def _keeping_axes(model: ModelGraph, operation: Any) -> Iterator[Any]:
    """A slice that drops an axis, as `tokens[:, 0]` does, would stay on the CPU."""
    options, (output,) = operation.builtinOptions, operation.outputs
    if not options.shrinkAxisMask or options.ellipsisMask or options.newAxisMask:
        yield operation
        return
    source, begin, end, strides = operation.inputs
    bounds = [model.values(each, "int32") for each in (begin, end)]
    if bounds[0] is None or bounds[1] is None:
        yield operation
        return
    whole, shape = model.shape(source), model.shape(output)
    first, last = bounds[0].copy(), bounds[1].copy()
    for axis in range(len(whole)):
        if options.shrinkAxisMask >> axis & 1:
            shape.insert(axis, 1)
            first[axis] %= whole[axis]
            last[axis] = first[axis] + 1
    options.beginMask &= ~options.shrinkAxisMask
    options.endMask &= ~options.shrinkAxisMask
    options.shrinkAxisMask = 0
    operation.inputs = [source, model.constant(first), model.constant(last), strides]
    operation.outputs = [model.like(output, shape)]
    yield operation
    yield _reshape(model, operation.outputs[0], output)


def _reshape(model: ModelGraph, source: int, target: int) -> Any:
    shape = model.constant(np.array(model.shape(target), np.int32))
    return model.operation(Op.RESHAPE, [source, shape], target)


def _transpose(model: ModelGraph, source: int, target: int) -> Any:
    order = np.array(_turned(range(len(model.shape(source)))), np.int32)
    return model.operation(Op.TRANSPOSE, [source, model.constant(order)], target)


def _turned(axes: Sequence[int]) -> list[int]:
    return [*axes[:-2], axes[-1], axes[-2]]


def _padded(shape: list[int], rank: int) -> list[int]:
    return [1] * (rank - len(shape)) + shape


_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MAXIMUM, Op.MINIMUM, Op.SQUARED_DIFFERENCE)
_REWRITES: dict[int, Rewrite] = {
    **dict.fromkeys(_ARITHMETIC, _with_aligned_axes),
    Op.BATCH_MATMUL: _with_constant_on_the_right,
    Op.STRIDED_SLICE: _keeping_axes,
}
