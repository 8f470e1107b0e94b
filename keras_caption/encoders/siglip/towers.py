"""SigLIP's two towers as Keras models."""

from __future__ import annotations

from typing import NamedTuple

import keras

from keras_caption.encoders.registry import EncoderSpec
from keras_caption.encoders.siglip import layers
from keras_caption.encoders.siglip.tokenizer import LENGTH
from keras_caption.encoders.siglip.weights import TEXT, VISION, tower_weights


class Sizes(NamedTuple):
    """By default those of the base model. The width is the encoder's number of channels."""

    blocks: int = 12
    heads: int = 12
    patch: int = 16
    pieces: int = 32_000


_BASE = Sizes()


def vision_tower(spec: EncoderSpec, pretrained: bool, sizes: Sizes = _BASE) -> keras.Model:
    """Scaled pixels to `[images, 1 + patches, channels]`: the summary, then the patches."""
    width, size = spec.channels, spec.image_size
    source = layers.StoredWeights(tower_weights(spec, VISION) if pretrained else None)
    pixels = keras.Input((size, size, 3))
    embedding = layers.SigLIPVisionEmbedding(source.at("embeddings"), width, size, sizes.patch)
    tokens = _through_blocks(source, embedding(pixels), sizes)
    patches = layers.LayerNormalization(source.at("post_layernorm"), width)(tokens)
    head = layers.SigLIPMultiHeadAttentionPooling(source.at("head"), width, sizes.heads)
    return keras.Model(pixels, keras.layers.Concatenate(axis=1)([head(patches), patches]))


def text_tower(spec: EncoderSpec, sizes: Sizes = _BASE) -> keras.Model:
    """The tokenizer's ids `[texts, 64]` to `[texts, channels]`, which are not of length 1."""
    width = spec.channels
    source = layers.StoredWeights(tower_weights(spec, TEXT))
    ids = keras.Input((LENGTH,), dtype="int32")
    embedding = layers.SigLIPTextEmbedding(source.at("embeddings"), width, sizes.pieces, LENGTH)
    tokens = _through_blocks(source, embedding(ids), sizes)
    last = layers.LayerNormalization(source.at("final_layer_norm"), width)(tokens[:, -1])
    return keras.Model(ids, layers.Linear(source.at("head"), (width,), (width,))(last))


def _through_blocks(
    source: layers.StoredWeights, tokens: keras.KerasTensor, sizes: Sizes
) -> keras.KerasTensor:
    for index in range(sizes.blocks):
        weights = source.at(f"encoder.layers.{index}")
        tokens = layers.SigLIPEncoderLayer(weights, tokens.shape[-1], sizes.heads)(tokens)
    return tokens
