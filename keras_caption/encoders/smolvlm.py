"""SmolVLM's files, and its encoder: a SigLIP tower, and the connector to the language model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from safetensors import SafetensorError, safe_open

from keras_caption.encoders.download import checkpoint_folder, hub_file
from keras_caption.encoders.registry import EncoderSpec
from keras_caption.encoders.siglip import layers
from keras_caption.encoders.siglip.weights import read_tower
from keras_caption.errors import CaptionError
from keras_caption.presets.smolvlm import WEIGHTS, Shapes


def makers_file(spec: EncoderSpec, name: str) -> Path:
    """Downloaded now, if it is a preset's and not yet in the hub's cache."""
    if not spec.download_mib:
        return Path(spec.source, name)
    return checkpoint_folder(spec) / name if name == WEIGHTS else hub_file(spec, name)


@contextmanager
def makers_weights(spec: EncoderSpec) -> Iterator[Path]:
    """Their file. Reading what it does not hold becomes a message."""
    path = makers_file(spec, WEIGHTS)
    try:
        safe_open(path, "numpy")
        yield path
    except (SafetensorError, KeyError, ValueError, tf.errors.InvalidArgumentError) as error:
        raise CaptionError(
            f"{path} does not hold the weights that its config.json describes ({error}). "
            "Download both again."
        ) from error


def encoder(spec: EncoderSpec, pretrained: bool) -> keras.Model:
    """Scaled pixels to `[images, 1 + tokens, channels]`: the tokens' mean, then the tokens."""
    assert spec.shapes
    if not pretrained:
        return _network(spec.shapes, None)
    with makers_weights(spec) as path:
        weights = read_tower(path, "model.vision_model.") | read_tower(path, "model.connector.")
        return _network(spec.shapes, weights)


def _network(shapes: Shapes, weights: dict[str, np.ndarray] | None) -> keras.Model:
    source, size, width = layers.StoredWeights(weights), shapes.image_size, shapes.vision_width
    pixels = keras.Input((size, size, 3))
    tokens = layers.SigLIPVisionEmbedding(source.at("embeddings"), width, size, shapes.patch)(
        pixels
    )
    for index in range(shapes.vision_blocks):
        block = source.at(f"encoder.layers.{index}")
        tokens = layers.SigLIPEncoderLayer(block, width, shapes.vision_heads)(tokens)
    patches = layers.LayerNormalization(source.at("post_layernorm"), width)(tokens)
    return keras.Model(pixels, Connector(source.at("modality_projection.proj"), shapes)(patches))


class Connector(keras.Layer):
    """Joins each square of patches into one token of the language model's width."""

    def __init__(self, source: layers.StoredWeights, shapes: Shapes):
        super().__init__()
        self.grid, self.joined, self.width = shapes.grid, shapes.joined, shapes.width
        shape = (shapes.joined**2 * shapes.vision_width, shapes.width)
        self.kernel = self.add_weight(shape, source.initializer("weight"), name="kernel")
        self.built = True

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        lines = tf.reshape(patches, [-1, self.joined, self.grid, self.joined * patches.shape[-1]])
        squares = tf.reshape(tf.transpose(lines, [0, 2, 1, 3]), [-1, self.kernel.shape[0]])
        tokens = tf.reshape(tf.matmul(squares, self.kernel), [-1, self.grid**2, self.width])
        return tf.concat([tf.reduce_mean(tokens, axis=1, keepdims=True), tokens], axis=1)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], 1 + self.grid**2, self.width)
