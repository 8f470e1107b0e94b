"""SigLIP's summary of one image, from fewer and fewer tokens.

KerasHub's tower cannot drop tokens between its layers, so this runs the tower's weights itself.
"""

from __future__ import annotations

from collections.abc import Sequence

import keras
import tensorflow as tf

from keras_caption.encoders.token_merging import Tokens, merged

# By block. The first ones' tokens are still too raw to compare. Chosen on the everyday val split.
MERGES = (0, 0, 0, 18, 18, 18, 14, 14, 14, 14, 10, 0)


def summary(network: keras.Model, pixels: tf.Tensor, merges: Sequence[int] = MERGES) -> tf.Tensor:
    """Scaled pixels `[1, size, size, 3]` to `[1, channels]`, for a network of `siglip_base`."""
    (embedding,) = (layer for layer in network.layers if hasattr(layer, "patch_embedding"))
    blocks = [layer for layer in network.layers if hasattr(layer, "self_attn")]
    (norm,) = (each for each in network.layers if isinstance(each, keras.layers.LayerNormalization))
    (head,) = (layer for layer in network.layers if hasattr(layer, "probe"))

    patches = _patches(pixels, embedding.patch_size)
    values = _linear(embedding.patch_embedding, patches) + embedding.position_embedding.embeddings
    tokens = Tokens(values, tf.ones([values.shape[0], 1]))
    for block, count in zip(blocks, merges, strict=True):
        seen = tokens._replace(values=_normalised(block.layer_norm1, tokens.values))
        mixed = _attention(block.self_attn, seen.values, seen)
        tokens = tokens._replace(values=tokens.values + mixed)
        if count:
            tokens = merged(tokens, _normalised(block.layer_norm2, tokens.values), count)
        tokens = tokens._replace(values=_fed_forward(block.layer_norm2, block.mlp, tokens.values))
    seen = tokens._replace(values=_normalised(norm, tokens.values))
    return _fed_forward(head.layer_norm, head.mlp, _attention(head.attention, head.probe[0], seen))


def _patches(pixels: tf.Tensor, side: int) -> tf.Tensor:
    count = pixels.shape[1] // side
    by_patch = tf.transpose(tf.reshape(pixels, [count, side, count, side * 3]), [0, 2, 1, 3])
    return tf.reshape(by_patch, [count * count, -1])


def _linear(layer: keras.Layer, values: tf.Tensor) -> tf.Tensor:
    """Any dense or convolving layer as one plain product, which TFLite runs in integers."""
    kernel = tf.reshape(layer.kernel, [values.shape[1], -1])
    return tf.matmul(values, kernel) + tf.reshape(layer.bias, [-1])


def _normalised(layer: keras.Layer, values: tf.Tensor) -> tf.Tensor:
    centred = values - tf.reduce_mean(values, axis=1, keepdims=True)
    variance = tf.reduce_mean(centred * centred, axis=1, keepdims=True)
    return centred * tf.math.rsqrt(variance + layer.epsilon) * layer.gamma + layer.beta


def _fed_forward(norm: keras.Layer, mlp: keras.Layer, values: tf.Tensor) -> tf.Tensor:
    widened = _linear(mlp.fc1, _normalised(norm, values))
    return values + _linear(mlp.fc2, tf.nn.gelu(widened, approximate=True))


def _attention(layer: keras.Layer, asking: tf.Tensor, seen: Tokens) -> tf.Tensor:
    """A merged token gets the attention of all the patches that it stands for."""

    def by_head(dense: keras.Layer, values: tf.Tensor) -> tf.Tensor:
        heads = tf.reshape(_linear(dense, values), [-1, layer.num_heads, layer.key_dim])
        return tf.transpose(heads, [1, 0, 2])

    queries = by_head(layer.query_dense, asking) * layer.key_dim**-0.5
    logits = tf.matmul(queries, by_head(layer.key_dense, seen.values), transpose_b=True)
    weights = tf.nn.softmax(logits + tf.math.log(tf.reshape(seen.sizes, [-1])))
    mixed = tf.transpose(tf.matmul(weights, by_head(layer.value_dense, seen.values)), [1, 0, 2])
    return _linear(layer.output_dense, tf.reshape(mixed, [asking.shape[0], -1]))
