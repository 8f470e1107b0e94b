"""A transformer decoder's blocks, on tokens `[tokens, width]`. Each sublayer normalises first."""

from __future__ import annotations

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_caption.layers.decoder import Sizes
from keras_caption.layers.linear import Linear
from keras_caption.layers.noise import Noise, dropout
from keras_caption.layers.shapes import flatten, shape_of

KeysAndValues = tuple[tf.Tensor, tf.Tensor]


class TokenLayout:
    """Captions `[images, lanes, time]` as one matrix of tokens without padding, and back.

    Without the mask `real`, every position is a token.
    """

    def __init__(self, images: Any, lanes: Any, time: Any, real: tf.Tensor | None = None):
        self.images, self.lanes, self.time = images, lanes, time
        self._positions = None if real is None else tf.cast(tf.where(real), tf.int32)

    def tokens(self, padded: tf.Tensor) -> tf.Tensor:
        """Anything in the order `[images, lanes, time, width]` to `[tokens, width]`."""
        if self._positions is None:
            return flatten(padded)
        return tf.gather_nd(tf.reshape(padded, self._shape(padded)), self._positions)

    def by_caption(self, tokens: tf.Tensor) -> tf.Tensor:
        """`[tokens, width]` to `[images * lanes, time, width]`."""
        shape = [self.images * self.lanes, self.time, tokens.shape[-1]]
        return tf.reshape(self._padded(tokens), shape)

    def by_image(self, tokens: tf.Tensor) -> tf.Tensor:
        """`[tokens, width]` to `[images, lanes * time, width]`."""
        shape = [self.images, self.lanes * self.time, tokens.shape[-1]]
        return tf.reshape(self._padded(tokens), shape)

    def plus_image(self, tokens: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
        """Adds to each of `[tokens, width]` its image's row of `[images, width]`."""
        if self._positions is None:
            return flatten(self.by_image(tokens) + tf.expand_dims(images, 1))
        return tokens + tf.gather(images, self._positions[:, 0])

    def _padded(self, tokens: tf.Tensor) -> tf.Tensor:
        if self._positions is None:
            return tokens
        return tf.scatter_nd(self._positions, tokens, self._shape(tokens))

    def _shape(self, values: tf.Tensor) -> list[Any]:
        return [self.images, self.lanes, self.time, values.shape[-1]]


class Pass(NamedTuple):
    """What all blocks share in one run over some tokens."""

    layout: TokenLayout
    visible: tf.Tensor  # which of a caption's positions each may see
    noise: Noise | None
    slot: tf.Tensor | None = None  # in a search, the one-hot place of this step in the caches


class _SelfAttending(keras.Layer):
    def __init__(self, sizes: Sizes, heads: int, sublayers: int):
        super().__init__()
        width = sizes.embedding
        self.heads, self.rate = heads, sizes.dropout / 2
        self.norms = [layer_norm(width) for _ in range(sublayers)]
        self.self_inputs, self.self_output = Linear(width, 3 * width), Linear(width, width)
        self.built = True

    def attend_to_words(
        self, words: tf.Tensor, run: Pass, cache: KeysAndValues | None
    ) -> tuple[tf.Tensor, KeysAndValues]:
        inputs = run.layout.by_caption(self.self_inputs(words))
        queries, keys, values = tf.split(inputs, 3, axis=-1)
        if cache is not None:
            keys, values = cache[0] + run.slot * keys, cache[1] + run.slot * values
        mixed, _ = attend(queries, (keys, values), self.heads, run.visible)
        return self.self_output(run.layout.tokens(mixed)), (keys, values)


class Block(_SelfAttending):
    """Self-attention, attention to the image's grid, and a feed-forward layer."""

    def __init__(self, sizes: Sizes, heads: int):
        super().__init__(sizes, heads, sublayers=3)
        width = sizes.embedding
        self.image_inputs = Linear(width, 2 * width)
        self.image_query, self.image_output = Linear(width, width), Linear(width, width)
        self.widen, self.narrow = Linear(width, 2 * sizes.units), Linear(2 * sizes.units, width)

    def read(self, locations: tf.Tensor) -> KeysAndValues:
        keys, values = tf.split(self.image_inputs(locations), 2, axis=-1)
        return keys, values

    def run(
        self, words: tf.Tensor, image: KeysAndValues, run: Pass, cache: KeysAndValues | None = None
    ) -> tuple[tf.Tensor, KeysAndValues, tf.Tensor | None]:
        """The words, the new cache, and the attention over the grid."""
        mixed, cache = self.attend_to_words(self.norms[0](words), run, cache)
        words += dropout(mixed, self.rate, run.noise)
        # All of an image's lanes and steps query its one set of keys.
        queries = run.layout.by_image(self.image_query(self.norms[1](words)))
        seen, attention = attend(queries, image, self.heads)
        words += dropout(self.image_output(run.layout.tokens(seen)), self.rate, run.noise)
        widened = tf.nn.relu(self.widen(self.norms[2](words)))
        return words + dropout(self.narrow(widened), self.rate, run.noise), cache, attention


class SummaryBlock(_SelfAttending):
    """Self-attention, and a feed-forward layer that also reads the image's summary."""

    def __init__(self, sizes: Sizes, heads: int):
        super().__init__(sizes, heads, sublayers=2)
        width = sizes.embedding
        self.image_inputs = Linear(sizes.channels, 2 * sizes.units, use_bias=False)
        self.widen, self.narrow = Linear(width, 2 * sizes.units), Linear(2 * sizes.units, width)

    def read(self, summary: tf.Tensor) -> tf.Tensor:
        return self.image_inputs(summary)

    def run(
        self, words: tf.Tensor, image: tf.Tensor, run: Pass, cache: KeysAndValues | None = None
    ) -> tuple[tf.Tensor, KeysAndValues, tf.Tensor | None]:
        mixed, cache = self.attend_to_words(self.norms[0](words), run, cache)
        words += dropout(mixed, self.rate, run.noise)
        widened = tf.nn.relu(run.layout.plus_image(self.widen(self.norms[1](words)), image))
        return words + dropout(self.narrow(widened), self.rate, run.noise), cache, None


def layer_norm(width: int) -> keras.Layer:
    layer = keras.layers.LayerNormalization(epsilon=1e-5)
    layer.build((None, width))
    return layer


def attend(
    queries: tf.Tensor, seen: KeysAndValues, heads: int, visible: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """`[batch, queries, width]` over `[batch, keys, width]`, and the heads' mean weights."""

    def by_head(values: tf.Tensor) -> tf.Tensor:
        batch, count, width = shape_of(values)
        return tf.transpose(tf.reshape(values, [batch, count, heads, width // heads]), [0, 2, 1, 3])

    scale = (queries.shape[-1] // heads) ** -0.5
    logits = tf.cast(
        tf.matmul(by_head(queries * scale), by_head(seen[0]), transpose_b=True), "float32"
    )
    if visible is not None:
        logits += 1e9 * (tf.cast(visible, tf.float32) - 1)
    weights = tf.nn.softmax(logits)
    mixed = tf.transpose(tf.matmul(tf.cast(weights, queries.dtype), by_head(seen[1])), [0, 2, 1, 3])
    return tf.reshape(mixed, shape_of(queries)), tf.reduce_mean(weights, axis=1)
