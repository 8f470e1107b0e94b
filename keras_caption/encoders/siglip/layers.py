"""The layers of SigLIP's towers, in plain operations that TFLite runs as they are.

Saved models hold these weights in KerasHub's layout. So the classes' and attributes' names, and the
weights' shapes and order, are a stored format.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

_EPSILON = 1e-6
_MLP_RATIO = 4


class StoredWeights(NamedTuple):
    """Where a layer finds its first weights, by PyTorch's names. Without any, they are zeros."""

    weights: dict[str, np.ndarray] | None = None
    prefix: str = ""

    def at(self, name: str) -> StoredWeights:
        return StoredWeights(self.weights, f"{self.prefix}{name}.")

    def initializer(self, name: str) -> Callable[..., tf.Tensor]:
        def values(shape: tuple[int, ...], dtype: str) -> tf.Tensor:
            if self.weights is None:
                return tf.zeros(shape, dtype)
            array = self.weights.pop(self.prefix + name)  # The tensor takes over its memory.
            return tf.reshape(tf.experimental.dlpack.from_dlpack(array.__dlpack__()), shape)

        return values


class _Layer(keras.Layer):
    """Has all its weights once it is made, and by default keeps its input's shape."""

    def __init__(self) -> None:
        super().__init__()
        self.built = True

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape


class Linear(_Layer):
    """One matrix product, whatever the kernel's shape, as only that runs in TFLite's integers."""

    def __init__(
        self,
        source: StoredWeights,
        inputs: tuple[int, ...],
        outputs: tuple[int, ...],
        activation: Callable[[tf.Tensor], tf.Tensor] = keras.activations.linear,
    ):
        super().__init__()
        kernel = source.initializer("weight")
        self.kernel = self.add_weight((*inputs, *outputs), kernel, name="kernel")
        self.bias = self.add_weight(outputs, source.initializer("bias"), name="bias")
        self.width, self.activation = math.prod(outputs), activation

    def call(self, values: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(values, [-1, values.shape[-1]])
        product = tf.matmul(rows, tf.reshape(self.kernel, [-1, self.width]))
        result = self.activation(tf.nn.bias_add(product, tf.reshape(self.bias, [-1])))
        return tf.reshape(result, [-1, *values.shape[1:-1], self.width])

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], self.width)


class Table(_Layer):
    def __init__(self, source: StoredWeights, rows: int, width: int):
        super().__init__()
        values = source.initializer("weight")
        self.embeddings = self.add_weight((rows, width), values, name="embeddings")

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.embeddings, ids)


class LayerNormalization(_Layer):
    """In float32 under any policy."""

    def __init__(self, source: StoredWeights, width: int):
        super().__init__()
        gamma, beta = source.initializer("weight"), source.initializer("bias")
        self.gamma = self.add_weight((width,), gamma, "float32", name="gamma", autocast=False)
        self.beta = self.add_weight((width,), beta, "float32", name="beta", autocast=False)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        exact = tf.cast(values, tf.float32)
        centred = exact - tf.reduce_mean(exact, axis=-1, keepdims=True)
        variance = tf.reduce_mean(centred * centred, axis=-1, keepdims=True)
        scaled = centred * tf.math.rsqrt(variance + _EPSILON)
        return tf.cast(scaled * self.gamma + self.beta, values.dtype)


class MultiHeadAttention(_Layer):
    def __init__(self, source: StoredWeights, width: int, heads: int):
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.query_dense = Linear(source.at("q_proj"), (width,), (heads, self.depth))
        self.key_dense = Linear(source.at("k_proj"), (width,), (heads, self.depth))
        self.value_dense = Linear(source.at("v_proj"), (width,), (heads, self.depth))
        self.output_dense = Linear(source.at("out_proj"), (heads, self.depth), (width,))

    def call(self, asking: tf.Tensor, seen: tf.Tensor, sizes: tf.Tensor | None = None) -> tf.Tensor:
        """A merged token gets the attention of all the `sizes` patches that it stands for."""
        queries = self._by_head(self.query_dense(asking)) * self.depth**-0.5
        keys, values = self._by_head(self.key_dense(seen)), self._by_head(self.value_dense(seen))
        logits = tf.matmul(queries, keys, transpose_b=True)
        if sizes is not None:
            logits += tf.math.log(tf.reshape(sizes, [1, 1, 1, -1]))
        mixed = tf.matmul(tf.nn.softmax(logits), values)
        by_token = tf.transpose(mixed, [0, 2, 1, 3])
        return self.output_dense(tf.reshape(by_token, [-1, *asking.shape[1:]]))

    def _by_head(self, values: tf.Tensor) -> tf.Tensor:
        heads = tf.reshape(values, [-1, values.shape[1], self.heads, self.depth])
        return tf.transpose(heads, [0, 2, 1, 3])


class MLP(_Layer):
    def __init__(self, source: StoredWeights, width: int):
        super().__init__()
        self.fc1 = Linear(source.at("fc1"), (width,), (_MLP_RATIO * width,), _gelu)
        self.fc2 = Linear(source.at("fc2"), (_MLP_RATIO * width,), (width,))

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return self.fc2(self.fc1(values))


class SigLIPEncoderLayer(_Layer):
    """A transformer block over `[batch, tokens, width]`. Tokens may merge between its halves."""

    def __init__(self, source: StoredWeights, width: int, heads: int):
        super().__init__()
        self.self_attn = MultiHeadAttention(source.at("self_attn"), width, heads)
        self.layer_norm1 = LayerNormalization(source.at("layer_norm1"), width)
        self.mlp = MLP(source.at("mlp"), width)
        self.layer_norm2 = LayerNormalization(source.at("layer_norm2"), width)

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return self.feed_forward(self.attend(tokens))

    def attend(self, tokens: tf.Tensor, sizes: tf.Tensor | None = None) -> tf.Tensor:
        normalised = self.layer_norm1(tokens)
        return tokens + self.self_attn(normalised, normalised, sizes)

    def feed_forward(self, tokens: tf.Tensor) -> tf.Tensor:
        return tokens + self.mlp(self.layer_norm2(tokens))


class SigLIPVisionEmbedding(_Layer):
    """Pixels `[images, size, size, 3]` to a token for each patch, row by row."""

    def __init__(self, source: StoredWeights, width: int, image_size: int, patch_size: int):
        super().__init__()
        self.side, self.patch_size = image_size // patch_size, patch_size
        count = self.side**2
        # Never read, but part of the layout.
        self.position_ids = keras.Variable(
            np.arange(count)[None], dtype="int64", trainable=False, name="position_ids"
        )
        self.patch_embedding = Linear(
            source.at("patch_embedding"), (patch_size, patch_size, 3), (width,)
        )
        self.position_embedding = Table(source.at("position_embedding"), count, width)

    def call(self, pixels: tf.Tensor) -> tf.Tensor:
        lines = tf.reshape(pixels, [-1, self.patch_size, self.side, self.patch_size * 3])
        by_patch = tf.transpose(lines, [0, 2, 1, 3])
        patches = tf.reshape(by_patch, [-1, self.side**2, self.patch_size**2 * 3])
        return self.patch_embedding(patches) + self.position_embedding.embeddings

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], *self.position_embedding.embeddings.shape)


class SigLIPTextEmbedding(_Layer):
    def __init__(self, source: StoredWeights, width: int, pieces: int, length: int):
        super().__init__()
        self.token_embedding = Table(source.at("token_embedding"), pieces, width)
        self.position_embedding = Table(source.at("position_embedding"), length, width)

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return self.token_embedding(ids) + self.position_embedding.embeddings

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], *self.position_embedding.embeddings.shape)


class SigLIPMultiHeadAttentionPooling(_Layer):
    """`[images, tokens, width]` to the summary `[images, 1, width]`, by one learned query."""

    def __init__(self, source: StoredWeights, width: int, heads: int):
        super().__init__()
        self.probe = self.add_weight((1, 1, width), source.initializer("probe"))
        self.attention = MultiHeadAttention(source.at("attention"), width, heads)
        self.layer_norm = LayerNormalization(source.at("layernorm"), width)
        self.mlp = MLP(source.at("mlp"), width)

    def call(self, tokens: tf.Tensor, sizes: tf.Tensor | None = None) -> tf.Tensor:
        pooled = self.attention(tf.convert_to_tensor(self.probe), tokens, sizes)
        return pooled + self.mlp(self.layer_norm(pooled))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], 1, shape[2])


def _gelu(values: tf.Tensor) -> tf.Tensor:
    return tf.nn.gelu(values, approximate=True)
