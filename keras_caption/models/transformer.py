"""A transformer decoder: parallel in training, with a fixed-shape key/value cache in search."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.data.vocabulary import Vocabulary
from keras_caption.encoders.registry import DEFAULT_ENCODER
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Context, Decoder, Extras, Feed, Sizes
from keras_caption.layers.linear import Linear, shape_of
from keras_caption.layers.noise import Noise, dropout
from keras_caption.models.captioner import Captioner

State = dict[str, Any]
KeysAndValues = tuple[tf.Tensor, tf.Tensor]


def _attend(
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


def _layer_norm(width: int) -> keras.Layer:
    layer = keras.layers.LayerNormalization(epsilon=1e-5)
    layer.build((None, None, width))
    return layer


class Block(keras.Layer):
    """Self-attention, attention to the image, and a feed-forward layer, each normalised first."""

    def __init__(self, sizes: Sizes, heads: int):
        super().__init__()
        width = sizes.embedding
        self.heads, self.rate = heads, sizes.dropout / 2
        self.norms = [_layer_norm(width) for _ in range(3)]
        self.self_inputs, self.self_output = Linear(width, 3 * width), Linear(width, width)
        self.image_inputs = Linear(width, 2 * width)
        self.image_query, self.image_output = Linear(width, width), Linear(width, width)
        self.widen, self.narrow = Linear(width, 2 * sizes.units), Linear(2 * sizes.units, width)
        self.built = True

    def run(
        self,
        words: tf.Tensor,
        image: KeysAndValues,
        visible: tf.Tensor,
        noise: Noise | None,
        cache: tuple[KeysAndValues, tf.Tensor] | None = None,
    ) -> tuple[tf.Tensor, KeysAndValues, tf.Tensor]:
        """`words` is `[images * lanes, time, width]`; `cache` comes with the slot to write to."""
        queries, keys, values = tf.split(self.self_inputs(self.norms[0](words)), 3, axis=-1)
        if cache is not None:
            (old_keys, old_values), slot = cache
            keys, values = old_keys + slot * keys, old_values + slot * values
        mixed, _ = _attend(queries, (keys, values), self.heads, visible)
        words += dropout(self.self_output(mixed), self.rate, noise)
        # All of an image's lanes and steps query its one set of keys.
        queries = self.image_query(self.norms[1](words))
        by_image = tf.reshape(queries, [shape_of(image[0])[0], -1, words.shape[-1]])
        mixed, attention = _attend(by_image, image, self.heads)
        words += dropout(self.image_output(tf.reshape(mixed, shape_of(words))), self.rate, noise)
        widened = tf.nn.relu(self.widen(self.norms[2](words)))
        return words + dropout(self.narrow(widened), self.rate, noise), (keys, values), attention


class TransformerDecoder(Decoder):
    attends = True

    def __init__(self, sizes: Sizes, num_layers: int, num_heads: int, backward: bool):
        super().__init__(sizes, backward)
        self.location = Linear(sizes.channels, sizes.embedding)
        self.whole = Linear(sizes.channels, sizes.embedding)
        self.blocks = [Block(sizes, num_heads) for _ in range(num_layers)]
        self.norm = _layer_norm(sizes.embedding)

    def read(self, features: tf.Tensor, noise: Noise | None) -> Context:
        features = dropout(features, self.sizes.dropout / 2, noise)
        places = tf.nn.relu(self.location(features[:, 1:])) + self.whole(features[:, :1])
        return {"image": [tuple(tf.split(b.image_inputs(places), 2, -1)) for b in self.blocks]}

    def start(self, context: Context, lanes: int, length: Any, noise: Noise | None) -> State:
        images = shape_of(context["image"][0][0])[0]
        empty = tf.zeros([images, lanes, length, self.sizes.embedding], self.compute_dtype)
        return {
            "cache": [(empty, empty) for _ in self.blocks],
            "time": tf.zeros([images, lanes], tf.int32),
        }

    def step(
        self, embedded: tf.Tensor, context: Context, state: State, noise: Noise | None
    ) -> tuple[tf.Tensor, State, Extras]:
        images, lanes, length, width = shape = shape_of(state["cache"][0][0])
        time = tf.reduce_max(state["time"])
        slot = tf.cast(tf.range(length) == time, embedded.dtype)[:, None]
        words = tf.reshape(embedded, [images * lanes, 1, width]) + self._positions(time[None])
        caches, maps = [], []
        for block, image, cache in zip(self.blocks, context["image"], state["cache"], strict=True):
            keys, values = (tf.reshape(part, [images * lanes, length, width]) for part in cache)
            visible = tf.range(length) <= time
            words, cache, attention = block.run(
                words, image, visible, noise, ((keys, values), slot)
            )
            caches.append(tuple(tf.reshape(part, shape) for part in cache))
            maps.append(attention)
        attention = tf.reshape(tf.add_n(maps) / len(maps), [images, lanes, self.sizes.locations])
        hidden = tf.reshape(self.norm(words), [images, lanes, width])
        return hidden, {"cache": caches, "time": state["time"] + 1}, {"attention": attention}

    def unroll(
        self,
        embedded: tf.Tensor,
        context: Context,
        noise: Noise | None,
        feed: Feed | None = None,
        real: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, Extras]:
        if feed is not None:  # Each input depends on the step before, so nothing is parallel.
            return super().unroll(embedded, context, noise, feed, real)
        length, images, lanes, width = shape_of(embedded)
        times = tf.range(length)
        words = tf.transpose(tf.reshape(embedded, [length, images * lanes, width]), [1, 0, 2])
        words += self._positions(times)
        for block, image in zip(self.blocks, context["image"], strict=True):
            words, _, _ = block.run(words, image, times <= times[:, None], noise)
        return tf.reshape(tf.transpose(self.norm(words), [1, 0, 2]), shape_of(embedded)), {}

    def readout(self, hidden: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        return dropout(hidden, self.sizes.dropout / 2, noise)

    def _positions(self, times: tf.Tensor) -> tf.Tensor:
        """Sinusoids `[times, width]`, which set no limit to a caption's length."""
        index = np.arange(self.sizes.embedding)
        frequency = 1000.0 ** (-(index - index % 2) / len(index))
        angles = tf.cast(times, tf.float32)[:, None] * frequency + index % 2 * np.pi / 2
        return tf.cast(0.5 * tf.sin(angles), self.compute_dtype)


@keras.saving.register_keras_serializable("keras_caption")
class TransformerCaptioner(Captioner):
    """A transformer decoder of width `embedding_dim`, with feed-forward layers of `2 * units`.

    Args:
        num_layers: How many blocks.
        num_heads: Attention heads; they must divide `embedding_dim`.
        bidirectional: Adds a decoder that writes backward. As in BLSTM-S, both propose captions
            and both rank them.
        **kwargs: See `Captioner`.
    """

    architecture = "transformer"
    _default_learning_rate = 1e-3

    def __init__(
        self,
        vocabulary: Vocabulary,
        encoder: str = DEFAULT_ENCODER,
        *,
        num_layers: int = 2,
        num_heads: int = 4,
        bidirectional: bool = False,
        **kwargs: Any,
    ):
        options = {"num_layers": num_layers, "num_heads": num_heads, "bidirectional": bidirectional}
        # Each decoder stores the remembered photos, so two get half as many.
        copies = 2 if bidirectional else 1
        super().__init__(vocabulary, encoder, _options=options, _memory_copies=copies, **kwargs)

    def _make_decoders(self, sizes: Sizes, **options: Any) -> list[Decoder]:
        if sizes.embedding % options["num_heads"]:
            raise CaptionError(
                f"num_heads ({options['num_heads']}) must divide embedding_dim ({sizes.embedding})."
            )
        directions = (False, True) if options["bidirectional"] else (False,)
        shape = options["num_layers"], options["num_heads"]
        return [TransformerDecoder(sizes, *shape, backward=backward) for backward in directions]
