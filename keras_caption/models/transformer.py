"""A transformer decoder: parallel in training, with a fixed-shape key/value cache in search."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.decoding.settings import check_whole_number
from keras_caption.encoders.encoder import Encoder
from keras_caption.encoders.registry import DEFAULT_ENCODER
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Context, Decoder, Extras, Feed, Sizes
from keras_caption.layers.features import Features
from keras_caption.layers.grid_branch import GridBranch
from keras_caption.layers.linear import Linear
from keras_caption.layers.noise import Noise, dropout
from keras_caption.layers.shapes import shape_of
from keras_caption.layers.transformer_blocks import (
    Block,
    Pass,
    SummaryBlock,
    TokenLayout,
    layer_norm,
)
from keras_caption.models.captioner import Captioner
from keras_caption.text.vocabulary import Vocabulary

State = dict[str, Any]

_MAX_LAYERS = 48


class TransformerDecoder(Decoder):
    """Attends to the grid. Without one, the summary joins each word and each feed-forward layer.

    With `grid_branch` it is of the second kind, and needs no grid, but uses one that is there.
    """

    def __init__(
        self, sizes: Sizes, num_layers: int, num_heads: int, backward: bool, grid_branch: bool
    ):
        super().__init__(replace(sizes, locations=0) if grid_branch else sizes, backward)
        self.attends = self.sizes.locations > 0
        if self.attends:
            self.location = Linear(sizes.channels, sizes.embedding)
        self.whole = Linear(sizes.channels, sizes.embedding)
        block = Block if self.attends else SummaryBlock
        self.blocks = [block(sizes, num_heads) for _ in range(num_layers)]
        self.norm = layer_norm(sizes.embedding)
        self.branch = None
        if grid_branch:  # Last, so that the other weights keep their places.
            widths = sizes.locations, sizes.channels, sizes.embedding
            self.branch = GridBranch(*widths, num_layers, num_heads)

    def read(self, features: Features, noise: Noise | None) -> Context:
        image = dropout(features.summary, self.sizes.dropout / 2, noise)
        whole = self.whole(image)
        if self.attends:
            grid = dropout(features.grid, self.sizes.dropout / 2, noise)
            image = tf.nn.relu(self.location(grid)) + whole[:, None]
        context = {"whole": whole, "image": [block.read(image) for block in self.blocks]}
        if self.branch and features.grid is not None:
            context["grid"] = self.branch.read(features.grid, self.sizes.dropout / 2, noise)
        return context

    def start(self, context: Context, lanes: int, length: Any, noise: Noise | None) -> State:
        images = shape_of(context["whole"])[0]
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
        run = Pass(TokenLayout(images, lanes, 1), tf.range(length) <= time, noise, slot)
        words = self._inputs(embedded + self._positions(time[None]), context, run.layout)
        caches, maps = [], []
        for index, cache in enumerate(state["cache"]):
            keys, values = (tf.reshape(part, [images * lanes, length, width]) for part in cache)
            words, cache, attention = self._block(index, words, context, run, (keys, values))
            caches.append(tuple(tf.reshape(part, shape) for part in cache))
            maps.append(attention)
        extras = {"attention": tf.add_n(maps) / len(maps)} if self.attends else {}
        hidden = run.layout.by_image(self.norm(words))
        return hidden, {"cache": caches, "time": state["time"] + 1}, extras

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
        length, images, lanes, _ = shape_of(embedded)
        times, mask = tf.range(length), None if real is None else tf.transpose(real, [1, 2, 0])
        run = Pass(TokenLayout(images, lanes, length, mask), times <= times[:, None], noise)
        placed = tf.transpose(embedded, [1, 2, 0, 3]) + self._positions(times)
        words = self._inputs(placed, context, run.layout)
        for index in range(len(self.blocks)):
            words, _, _ = self._block(index, words, context, run)
        hidden = tf.transpose(run.layout.by_caption(self.norm(words)), [1, 0, 2])
        return tf.reshape(hidden, shape_of(embedded)), {}

    def readout(self, hidden: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        return dropout(hidden, self.sizes.dropout / 2, noise)

    def _block(
        self, index: int, words: tf.Tensor, context: Context, run: Pass, cache: Any = None
    ) -> tuple[tf.Tensor, Any, tf.Tensor | None]:
        words, cache, attention = self.blocks[index].run(words, context["image"][index], run, cache)
        if self.branch and "grid" in context:
            seen = self.branch.look(index, words, context["grid"][index], run)
            words += dropout(seen, self.sizes.dropout / 2, run.noise)
        return words, cache, attention

    def _inputs(self, placed: tf.Tensor, context: Context, layout: TokenLayout) -> tf.Tensor:
        words = layout.tokens(placed)
        return words if self.attends else layout.plus_image(words, context["whole"])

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
    default_learning_rate = 1e-3

    def __init__(
        self,
        vocabulary: Vocabulary,
        encoder: str | Encoder = DEFAULT_ENCODER,
        *,
        num_layers: int = 2,
        num_heads: int = 4,
        bidirectional: bool = False,
        **kwargs: Any,
    ):
        options: dict[str, Any] = {
            "num_layers": num_layers,
            "num_heads": num_heads,
            "bidirectional": bidirectional,
        }
        super().__init__(vocabulary, encoder, **options, **kwargs)

    def make_decoders(self, sizes: Sizes, **options: Any) -> list[Decoder]:
        layers = check_whole_number("num_layers", options["num_layers"], 1, _MAX_LAYERS)
        heads = check_whole_number("num_heads", options["num_heads"], 1, sizes.embedding)
        if sizes.embedding % heads:
            raise CaptionError(
                f"num_heads ({heads}) must divide embedding_dim ({sizes.embedding})."
            )
        directions = (False, True) if options["bidirectional"] else (False,)
        branch = options.get("grid_branch", False)  # Only `extended` sets it.
        return [TransformerDecoder(sizes, layers, heads, each, branch) for each in directions]
