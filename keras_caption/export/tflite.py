"""A TFLite file of built-in ops, with the encoder, the whole beam search, or both."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from keras_caption.export.pipeline import Job, Pipeline
from keras_caption.layers.features import Features

# The converter does not count that we address tensors by signature.
_FIRST_WITH_SIGNATURES = "2.7.0"
_FEWEST_HALVED_VALUES = 1024

Endpoint = tuple[Callable[[tf.Tensor], Any], tf.TensorSpec]  # a function, and its one input


def input_spec(model: Pipeline) -> tf.TensorSpec:
    size = model.encoder.image_size
    return tf.TensorSpec([1, size, size, 3], name="pixels")


def convert(job: Job, signatures: list[str]) -> bytes:
    model, settings = job.model, job.settings

    def encode(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"features": model.features(pixels).pack()}

    def search(features: tf.Tensor) -> dict[str, tf.Tensor]:
        unpacked = Features.unpack(features)
        found = model.generator.search_graph(unpacked, settings)
        outputs = found.outputs()
        if settings.sentence:
            _, outputs["sentence_tokens"] = model.written(found, settings)
        return outputs

    features_spec = tf.TensorSpec([1, *model.encoder.feature_shape], name="features")
    endpoints: dict[str, Endpoint] = {
        "encode": (encode, input_spec(model)),
        "search": (search, features_spec),
    }
    return flatbuffer({name: endpoints[name] for name in signatures}, job.quantize)


def flatbuffer(endpoints: dict[str, Endpoint], quantize: str) -> bytes:
    """A model file with these signatures, which share their weights."""
    archive = keras.export.ExportArchive()
    for name, (function, spec) in endpoints.items():
        archive.add_endpoint(name, function, [spec])
    # Converted straight from concrete functions, a Keras 3 model loses its weights silently.
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, list(endpoints))
        if quantize == "dynamic":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        content = converter.convert()
    return with_float16_weights(content) if quantize == "float16" else content


def describe_signatures(content: bytes) -> dict[str, dict[str, Any]]:
    """Each signature's inputs and outputs, by name, with their shapes and types."""
    model = schema.Model.GetRootAs(content)

    def describe(graph: Any, ports: list[Any]) -> dict[str, Any]:
        tensors = {port.name.decode(): graph.Tensors(port.tensorIndex) for port in ports}
        return {
            name: {
                "shape": tensor.ShapeAsNumpy().tolist(),
                "dtype": flatbuffer_utils.type_to_name(tensor.Type()).lower(),
            }
            for name, tensor in sorted(tensors.items())
        }

    signatures = map(model.SignatureDefs, range(model.SignatureDefsLength()))
    return {
        signature.signatureKey.decode(): {
            "inputs": describe(model.Subgraphs(signature.subgraphIndex), signature.inputs),
            "outputs": describe(model.Subgraphs(signature.subgraphIndex), signature.outputs),
        }
        for signature in map(schema.SignatureDefT.InitFromObj, signatures)
    }


def min_runtime_version(content: bytes) -> str:
    """The oldest TensorFlow Lite that has the op versions which the file uses."""
    model = schema.Model.GetRootAs(content)
    entries = (model.Metadata(index) for index in range(model.MetadataLength()))
    entry = next(entry for entry in entries if entry.Name() == b"min_runtime_version")
    stated = model.Buffers(entry.Buffer()).DataAsNumpy().tobytes().rstrip(b"\0").decode()
    versions = filter(None, (stated, _FIRST_WITH_SIGNATURES))
    return max(versions, key=lambda version: [int(number) for number in version.split(".")])


def with_float16_weights(content: bytes) -> bytes:
    """Each large constant that fits becomes float16, followed by a `DEQUANTIZE`.

    The converter's own option halves every constant. That clips the search's `IMPOSSIBLE` to
    float16's range, and the search then goes wrong without an error.
    """
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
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
        if (
            values.size >= _FEWEST_HALVED_VALUES
            and np.abs(values).max() <= np.finfo(np.float16).max
        ):
            buffer.data = values.astype(np.float16).view(np.uint8)
            halved.add(index)
    return halved
