"""A converted TFLite model as objects that can be edited and written back."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from keras_caption.errors import CaptionError

Op = schema.BuiltinOperator

_TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "float16": schema.TensorType.FLOAT16,
    "int32": schema.TensorType.INT32,
    "int8": schema.TensorType.INT8,
}
_RUNTIME_VERSION = b"min_runtime_version"
_ROOM_FOR_OPERATIONS = 2**23  # bytes


class ModelGraph:
    """Tensors are known by their index in `graph`, which is the first signature's.

    Attributes:
        model: The objects of TFLite's schema.
    """

    def __init__(self, content: bytes):
        self.model = flatbuffer_utils.read_model_from_bytearray(content)
        self.graph = self.model.subgraphs[0]

    def content(self) -> bytes:
        """The model's file, without the constants that nothing reads any more."""
        model = copy.copy(self.model)
        used = {entry.buffer for entry in model.metadata}
        used.update(tensor.buffer for graph in model.subgraphs for tensor in graph.tensors)
        empty = schema.BufferT()
        model.buffers = [each if i in used else empty for i, each in enumerate(model.buffers)]
        size = sum(len(each.data) for each in model.buffers if each.data is not None)
        if size + _ROOM_FOR_OPERATIONS > flatbuffers.Builder.MAX_BUFFER_SIZE:
            raise CaptionError("A TFLite file holds at most 2 GiB. Quantise or split the export.")
        builder = flatbuffers.Builder(size + _ROOM_FOR_OPERATIONS)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(memoryview(builder.Bytes)[builder.Head() :])

    def kind(self, operation: Any) -> int:
        return self.model.operatorCodes[operation.opcodeIndex].builtinCode

    def shape(self, tensor: int) -> list[int]:
        shape = self.graph.tensors[tensor].shape
        return [] if shape is None else list(map(int, shape))

    def has_fixed_shape(self, tensor: int) -> bool:
        signature = self.graph.tensors[tensor].shapeSignature
        return signature is None or -1 not in signature

    def values(self, tensor: int, dtype: str = "float32") -> np.ndarray | None:
        """Of a constant of that type. Any other tensor gives None."""
        stored = self.graph.tensors[tensor]
        data = self.model.buffers[stored.buffer].data
        if data is None or stored.type != _TYPES[dtype]:
            return None
        return np.frombuffer(data, dtype).reshape(self.shape(tensor))

    def constant(self, values: np.ndarray) -> int:
        buffer = schema.BufferT()
        buffer.data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        self.model.buffers.append(buffer)
        index = self.tensor(values.shape, _TYPES[values.dtype.name])
        self.graph.tensors[index].buffer = len(self.model.buffers) - 1
        return index

    def tensor(self, shape: Sequence[int], dtype: int) -> int:
        tensor = schema.TensorT()
        tensor.name = f"added_{len(self.graph.tensors)}".encode()
        tensor.shape, tensor.type, tensor.hasRank = list(shape), dtype, True
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def like(self, tensor: int, shape: Sequence[int]) -> int:
        """A new tensor of that one's type."""
        return self.tensor(shape, self.graph.tensors[tensor].type)

    def operation(self, kind: int, inputs: Sequence[int], output: int, version: int = 1) -> Any:
        """The caller gives it its place among the graph's `operators`."""
        operation = schema.OperatorT()
        operation.opcodeIndex = self.code(kind, version)
        operation.inputs, operation.outputs = list(inputs), [output]
        return operation

    def code(self, kind: int, version: int) -> int:
        codes = self.model.operatorCodes
        for index, code in enumerate(codes):
            if (code.builtinCode, code.version) == (kind, version):
                return index
        code = schema.OperatorCodeT()
        code.builtinCode, code.version = kind, version
        code.deprecatedBuiltinCode = min(kind, Op.PLACEHOLDER_FOR_GREATER_OP_CODES)
        codes.append(code)
        return len(codes) - 1

    def drop_unread_constants(self) -> None:
        read = {int(index) for each in self.graph.operators for index in each.inputs}
        read.update(map(int, self.graph.outputs))
        for index, tensor in enumerate(self.graph.tensors):
            if index not in read and self.model.buffers[tensor.buffer].data is not None:
                tensor.buffer, tensor.shape, tensor.quantization = 0, [], None

    @property
    def runtime_version(self) -> str:
        """The oldest TensorFlow Lite that has the versions of the operations in the file."""
        return bytes(self._version_buffer().data).rstrip(b"\0").decode()

    def require_runtime(self, version: str) -> None:
        newest = max(version, self.runtime_version, key=_version_numbers)
        self._version_buffer().data = np.frombuffer(newest.encode().ljust(16, b"\0"), np.uint8)

    def append(self, other: ModelGraph) -> None:
        """Takes over another model's signatures, after which that one must not be used."""
        model, added = self.model, other.model
        self.require_runtime(other.runtime_version)
        for graph in added.subgraphs:
            for tensor in graph.tensors:
                tensor.buffer += len(model.buffers) if tensor.buffer else 0
            for operation in graph.operators:
                operation.opcodeIndex += len(model.operatorCodes)
                options = vars(operation.builtinOptions) if operation.builtinOptions else {}
                for name in options:
                    if name.endswith("SubgraphIndex"):  # of a loop or a branch
                        options[name] += len(model.subgraphs)
        for signature in added.signatureDefs:
            signature.subgraphIndex += len(model.subgraphs)
        for name in ("buffers", "operatorCodes", "subgraphs", "signatureDefs"):
            getattr(model, name).extend(getattr(added, name))

    def _version_buffer(self) -> Any:
        entry = next(entry for entry in self.model.metadata if entry.name == _RUNTIME_VERSION)
        return self.model.buffers[entry.buffer]


def interpreter(**options: Any) -> Any:
    """LiteRT's. That is optional where a model is exported, as TensorFlow has an interpreter."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        with warnings.catch_warnings(action="ignore"):  # that it is deprecated
            return tf.lite.Interpreter(**options)
    return Interpreter(**options)


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in version.split(".") if number]
