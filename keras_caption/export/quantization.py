"""Smaller weights for a converted model: float16, or for an encoder, integers of 8 bits.

The converter's own 8 bits ruin an encoder's features for pictures with a flat background, in two
ways. The rounding errors of a convolution's kernel add up over a flat region, so here they are made
to cancel. And a few products magnify the rounding of their inputs, as two in DINOv2's first block
do. Those are found by trial, and stay in floating point.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from tensorflow.lite.python import schema_py_generated as schema

from keras_caption.backend import usable_cores
from keras_caption.export.model_graph import ModelGraph, Op, interpreter
from keras_caption.export.probes import probe_pixels

_FEWEST_VALUES = 1024  # Smaller constants stay as they are.
_LARGEST_INTEGER = 127
# The operations' versions that take integer weights with a scale for each output.
_VERSIONS = {Op.FULLY_CONNECTED: 12, Op.CONV_2D: 5}
_FIRST_RUNTIME_WITH_THEM = "2.17.0"
_PROBES = 3
# Errors are squared, and relative to the features.
_HARMLESS_ERROR = 0.01
_SHARE_OF_A_CULPRIT = 0.3

logger = logging.getLogger(__name__)


class _Product(NamedTuple):
    place: int  # among the graph's operations
    exact: int  # the tensor of its float32 weights
    rounded: int  # and that of its integers


def to_float16(model: ModelGraph, fewest_values: int = _FEWEST_VALUES) -> None:
    """Each large constant that fits becomes float16, followed by a `DEQUANTIZE`.

    The converter's own option halves every constant. That clips the search's `IMPOSSIBLE` to
    float16's range, and the search then goes wrong without an error.
    """
    halved = _halve_buffers(model.model, fewest_values)
    for graph in model.model.subgraphs:
        for index, tensor in enumerate(list(graph.tensors)):
            if tensor.buffer in halved:
                stored = schema.TensorT()
                stored.name, stored.shape = tensor.name + b"_float16", tensor.shape
                stored.type, stored.buffer = schema.TensorType.FLOAT16, tensor.buffer
                tensor.buffer = 0  # which is always empty: the tensor is now computed
                widen = model.operation(Op.DEQUANTIZE, [len(graph.tensors)], index, version=3)
                graph.tensors.append(stored)
                graph.operators.insert(0, widen)


def _halve_buffers(model: Any, fewest_values: int) -> set[int]:
    """Returns the buffers' indices. Equal constants share one, whatever their graph or type."""
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    others = {tensor.buffer for tensor in tensors if tensor.type != schema.TensorType.FLOAT32}
    halved = set()
    for index in {tensor.buffer for tensor in tensors} - others:
        buffer = model.buffers[index]
        values = np.frombuffer(b"" if buffer.data is None else buffer.data, np.float32)
        if values.size >= fewest_values and np.abs(values).max() <= np.finfo(np.float16).max:
            buffer.data = values.astype(np.float16).view(np.uint8)
            halved.add(index)
    return halved


def encoder_to_int8(model: ModelGraph) -> None:
    """Integer weights for a model from one picture's pixels to its features.

    The runtime then rounds each product's inputs as they come, which is called dynamic.
    """
    products = list(_with_integer_twins(model))
    kept = sensitive_products(_error_of_rounding(model, products), len(products))
    logger.debug("Of %d products, these stay in floating point: %s", len(products), kept)
    for number, product in enumerate(products):
        if number not in kept:
            operation = model.graph.operators[product.place]
            operation.inputs = [operation.inputs[0], product.rounded, *operation.inputs[2:]]
    model.drop_unread_constants()
    model.require_runtime(_FIRST_RUNTIME_WITH_THEM)
    to_float16(model, fewest_values=64 * _FEWEST_VALUES)  # What is left, but no bias.


def sensitive_products(error: Callable[[frozenset[int]], float], count: int) -> list[int]:
    """Those that cause much of the error, given the `error` with any set of products rounded.

    A product's own rounding says little about what later layers make of it, so each is found by
    halving. An error that is spread over many stays, as floating point would cost too much time.
    """
    error = functools.cache(error)
    rounded, kept = frozenset(range(count)), []
    while rounded and (total := error(rounded)) > _HARMLESS_ERROR:
        suspects = sorted(rounded)
        while len(suspects) > 1:
            middle = len(suspects) // 2
            halves = (suspects[:middle], suspects[middle:])
            guilty = (h for h in halves if error(frozenset(h)) >= _SHARE_OF_A_CULPRIT * total)
            suspects = next(guilty, [])
        if not suspects or error(rounded - {*suspects}) > (1 - _SHARE_OF_A_CULPRIT) * total:
            break
        kept += suspects
        rounded -= {*suspects}
    return kept


def _error_of_rounding(
    model: ModelGraph, products: list[_Product]
) -> Callable[[Collection[int]], float]:
    pixels = probe_pixels(model.shape(model.graph.inputs[0])[1], _PROBES).astype(np.float32)
    # The file holds both forms of all weights, so that a trial only changes a few of its bytes.
    content = bytearray(model.content())
    graph = schema.Model.GetRootAs(content).Subgraphs(0)

    def features(rounded: Collection[int]) -> np.ndarray:
        for number, product in enumerate(products):
            weights = product.rounded if number in rounded else product.exact
            graph.Operators(product.place).InputsAsNumpy()[1] = weights
        opened = interpreter(model_content=bytes(content), num_threads=usable_cores())
        run = opened.get_signature_runner()
        (name,) = run.get_input_details()
        return np.stack([np.ravel([*run(**{name: each[None]}).values()]) for each in pixels])

    exact = features(())
    power = np.square(exact).sum(axis=1) + np.finfo(np.float32).tiny
    return lambda rounded: float(np.mean(np.square(features(rounded) - exact).sum(axis=1) / power))


def _with_integer_twins(model: ModelGraph) -> Iterable[_Product]:
    """Adds the rounded weights of each large product, which still reads the exact ones."""
    twins: dict[int, int] = {}
    for place, operation in enumerate(model.graph.operators):
        kind = model.kind(operation)
        weights = model.values(operation.inputs[1]) if kind in _VERSIONS else None
        if weights is None or weights.size < _FEWEST_VALUES:
            continue
        # A convolution in groups has no kernel for integers.
        if kind == Op.CONV_2D and weights.shape[-1] != model.shape(operation.inputs[0])[-1]:
            continue
        exact = int(operation.inputs[1])
        if exact not in twins:
            integers, scales = rounded_weights(weights)
            twins[exact] = model.constant(integers)
            parameters = schema.QuantizationParametersT()
            parameters.scale, parameters.zeroPoint = scales, np.zeros(len(scales), np.int64)
            model.graph.tensors[twins[exact]].quantization = parameters
        operation.opcodeIndex = model.code(kind, _VERSIONS[kind])
        if kind == Op.FULLY_CONNECTED:
            operation.builtinOptions.asymmetricQuantizeInputs = True
        yield _Product(place, exact, twins[exact])


def rounded_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[outputs, inputs]` or `[outputs, height, width, inputs]` to int8, and each output's scale.

    A flat region meets only the sum of a kernel over its height and width, so that sum is kept.
    """
    rows = weights.reshape(len(weights), -1)
    scales = np.abs(rows).max(axis=1) / _LARGEST_INTEGER
    scales[scales < np.finfo(np.float32).tiny] = 1
    steps = (rows / scales[:, None]).reshape(len(weights), -1, weights.shape[-1])
    if weights.ndim == 2:
        integers = np.round(steps)
    else:  # A kernel of one pixel keeps its sum over the inputs, which are mostly positive.
        integers = _rounded_keeping_sums(steps, axis=1 if steps.shape[1] > 1 else 2)
    integers = integers.clip(-_LARGEST_INTEGER, _LARGEST_INTEGER)
    return integers.astype(np.int8).reshape(weights.shape), scales


def _rounded_keeping_sums(values: np.ndarray, axis: int) -> np.ndarray:
    """Those nearest to halfway are rounded the other way, until each sum is right."""
    nearest = np.round(values)
    errors = values - nearest
    missing = np.round(errors.sum(axis, keepdims=True))
    ranks = np.argsort(np.argsort(-errors * np.sign(missing), axis), axis)
    return nearest + np.sign(missing) * (ranks < np.abs(missing))
