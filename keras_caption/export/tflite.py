"""A TFLite file of built-in ops, with the encoder, the whole beam search, or both."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from keras_caption.export import accelerators, quantization
from keras_caption.export.model_graph import ModelGraph
from keras_caption.export.pipeline import Job, Pipeline
from keras_caption.layers.features import Features

# The converter does not count that we address tensors by signature.
_FIRST_WITH_SIGNATURES = "2.7.0"

Function = Callable[[tf.Tensor], Any]


def input_spec(model: Pipeline) -> tf.TensorSpec:
    size = model.encoder.image_size
    return tf.TensorSpec([1, size, size, 3], name="pixels")


def convert(job: Job, signatures: list[str]) -> ModelGraph:
    """One model with these of the signatures `encode` and `search`."""
    model, settings = job.model, job.settings

    def encode(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"features": model.features(pixels).pack()}

    def search(features: tf.Tensor) -> dict[str, tf.Tensor]:
        unpacked = Features.unpack(features)
        found = model.generator.search_graph(unpacked, settings)
        outputs = found.outputs()
        if speller := model.speller(settings):
            outputs["sentence_tokens"] = speller.piece_ids(found.tokens)
        return outputs

    features_spec = tf.TensorSpec([1, *model.encoder.feature_shape], name="features")
    converters = {
        "encode": lambda: encoder_graph("encode", encode, input_spec(model), job.quantize),
        "search": lambda: plain_graph("search", search, features_spec, job.quantize),
    }
    first, *others = (converters[name]() for name in signatures)
    for other in others:
        first.append(other)
    return first


def encoder_graph(name: str, encode: Function, spec: tf.TensorSpec, quantize: str) -> ModelGraph:
    """A signature from a picture's pixels to its features, fit for a GPU and for flat pictures."""
    graph = plain_graph(name, encode, spec, "none")
    accelerators.rewrite(graph)
    if quantize == "dynamic":
        quantization.encoder_to_int8(graph)
    elif quantize == "float16":
        quantization.to_float16(graph)
    return graph


def plain_graph(name: str, function: Function, spec: tf.TensorSpec, quantize: str) -> ModelGraph:
    """A signature as the converter makes it."""
    archive = keras.export.ExportArchive()
    archive.add_endpoint(name, function, [spec])
    # Converted straight from concrete functions, a Keras 3 model loses its weights silently.
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, [name])
        if quantize == "dynamic":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        graph = ModelGraph(converter.convert())
    graph.require_runtime(_FIRST_WITH_SIGNATURES)
    if quantize == "float16":
        quantization.to_float16(graph)
    return graph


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
