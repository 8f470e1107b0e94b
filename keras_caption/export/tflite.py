"""One TFLite file of built-in ops, with the encoder and the whole beam search."""

from __future__ import annotations

import tempfile
from typing import TYPE_CHECKING

import keras
import tensorflow as tf

from keras_caption.decoding.settings import SearchSettings
from keras_caption.export.float16 import with_float16_weights
from keras_caption.models import inference

if TYPE_CHECKING:
    from keras_caption.models.captioner import Captioner


def pixels_spec(model: Captioner) -> tf.TensorSpec:
    size = model._encoder.image_size
    return tf.TensorSpec([1, size, size, 3], name="pixels")


def convert(model: Captioner, settings: SearchSettings, quantize: str) -> bytes:
    def encode(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"features": model.standardize(model._encoder(pixels))}

    def search(features: tf.Tensor) -> dict[str, tf.Tensor]:
        return inference.search(list(model.decoders), features, settings)._asdict()

    features_spec = tf.TensorSpec([1, *model._encoder.feature_shape], name="features")
    archive = keras.export.ExportArchive()
    archive.add_endpoint("encode", encode, [pixels_spec(model)])
    archive.add_endpoint("search", search, [features_spec])
    # Converted straight from concrete functions, a Keras 3 model loses its weights silently.
    with tempfile.TemporaryDirectory() as folder:
        archive.write_out(folder, verbose=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, ["encode", "search"])
        if quantize == "dynamic":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        flatbuffer = converter.convert()
    return with_float16_weights(flatbuffer) if quantize == "float16" else flatbuffer
