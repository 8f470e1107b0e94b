"""Storing a TFLite model's weights as float16.

The converter's own option halves every constant. That clips the search's `IMPOSSIBLE` to
float16's range, and the search then goes wrong without an error.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

_FEWEST_VALUES = 1024


def with_float16_weights(flatbuffer: bytes) -> bytes:
    """Each large constant that fits becomes float16, followed by a `DEQUANTIZE`."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(flatbuffer))
    dequantize = schema.OperatorCodeT()
    dequantize.builtinCode = dequantize.deprecatedBuiltinCode = schema.BuiltinOperator.DEQUANTIZE
    dequantize.version = 3  # the first to read float16
    model.operatorCodes.append(dequantize)
    halved = _halve_buffers(model)
    for graph in model.subgraphs:
        for index, tensor in enumerate(list(graph.tensors)):
            if tensor.buffer in halved:
                stored = schema.TensorT()
                stored.name, stored.shape = tensor.name + b"_float16", tensor.shape
                stored.type, stored.buffer = schema.TensorType.FLOAT16, tensor.buffer
                tensor.buffer = 0  # which is always empty: the tensor is now computed
                widen = schema.OperatorT()
                widen.opcodeIndex = len(model.operatorCodes) - 1
                widen.inputs, widen.outputs = [len(graph.tensors)], [index]
                graph.tensors.append(stored)
                graph.operators.insert(0, widen)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _halve_buffers(model: Any) -> set[int]:
    """Returns the buffers' indices. Equal constants share one, whatever their graph or type."""
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    others = {tensor.buffer for tensor in tensors if tensor.type != schema.TensorType.FLOAT32}
    halved = set()
    for index in {tensor.buffer for tensor in tensors} - others:
        buffer = model.buffers[index]
        values = np.frombuffer(b"" if buffer.data is None else buffer.data, np.float32)
        if values.size >= _FEWEST_VALUES and np.abs(values).max() <= np.finfo(np.float16).max:
            buffer.data = values.astype(np.float16).view(np.uint8)
            halved.add(index)
    return halved
