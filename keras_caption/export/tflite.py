"""A TFLite file of built-in ops, with the encoder, the whole beam search, or both."""

from __future__ import annotations

import tempfile

import keras
import tensorflow as tf

from keras_caption.decoding.settings import SearchSettings
from keras_caption.export.float16 import with_float16_weights
from keras_caption.export.pipeline import Pipeline
from keras_caption.layers.features import Features


def pixels_spec(model: Pipeline) -> tf.TensorSpec:
    size = model.encoder.image_size
    return tf.TensorSpec([1, size, size, 3], name="pixels")


def convert(
    model: Pipeline, settings: SearchSettings, quantize: str, signatures: list[str]
) -> bytes:
    def encode(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"features": model.features(pixels).pack()}

    def search(features: tf.Tensor) -> dict[str, tf.Tensor]:
        unpacked = Features.unpack(features)
        found = model.generator.search_graph(unpacked, settings)
        outputs = {**found._asdict(), **model.confidence_output(unpacked, found, settings)}
        if settings.sentence:
            _, outputs["sentence_tokens"] = model.written(found, settings)
        return outputs

    features_spec = tf.TensorSpec([1, *model.encoder.feature_shape], name="features")
    archive = keras.export.ExportArchive()
    endpoints = {"encode": (encode, pixels_spec(model)), "search": (search, features_spec)}
    for name in signatures:
        function, spec = endpoints[name]
        archive.add_endpoint(name, function, [spec])
    # Converted straight from concrete functions, a Keras 3 model loses its weights silently.
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signatures)
        if quantize == "dynamic":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        flatbuffer = converter.convert()
    return with_float16_weights(flatbuffer) if quantize == "float16" else flatbuffer
