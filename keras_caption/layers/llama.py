"""A Llama language model with frozen weights and low-rank adapters (LoRA, Hu et al. 2021).

Queries, keys and values are one product, and so are the feed-forward layer's gate and input. The
tokens between the blocks, and every norm and softmax, are float32 under any policy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_caption.layers.named import NamedWeights
from keras_caption.layers.shapes import flatten, shape_of, unflatten
from keras_caption.presets.smolvlm import Shapes

# Keys and values, each [images, lanes, key heads, tokens, depth].
Cache = tuple[tf.Tensor, tf.Tensor]
# By projection and then by block, the two factors of what is added to its kernel.
Adapters = Mapping[str, Sequence[tuple[tf.Tensor, tf.Tensor]]]
# From a block's number and its new keys and values, to all those that its lanes may see.
Remember = Callable[[int, Cache], Cache]

_HIDDEN = -1e9


def projections(shapes: Shapes) -> dict[str, tuple[int, int]]:
    """Each block's kernels, `[inputs, outputs]`."""
    width, inner = shapes.width, shapes.feed_forward
    return {
        "attend": (width, width + 2 * shapes.key_heads * shapes.depth),
        "mix": (width, width),
        "widen": (width, 2 * inner),
        "narrow": (inner, width),
    }


def weight_shapes(shapes: Shapes) -> dict[str, tuple[int, ...]]:
    """All of the pretrained weights, by name."""
    norm = (shapes.width,)
    block = {**projections(shapes), "attend_gamma": norm, "widen_gamma": norm}
    return {
        "embedding": (shapes.tokens, shapes.width),
        **{f"{name}_{n}": shape for n in range(shapes.blocks) for name, shape in block.items()},
        "gamma": norm,
        "head": (shapes.width, shapes.tokens),
    }


class Pass(NamedTuple):
    """What all blocks need to know of the tokens that pass through them."""

    positions: tf.Tensor  # [tokens]
    visible: tf.Tensor | None  # [tokens, own tokens]; None shows all
    adapters: Adapters
    prefix: Sequence[Cache] = ()  # by block, with one lane: what all of an image's lanes see
    remember: Remember = lambda block, new: new


class Llama(NamedWeights):
    """Its Keras weights are only those that train, so files and checkpoints hold no others.

    Args:
        pretrained: From a dtype to the makers' weights, which models share.
        rank: The adapters'. With 0 there are none, and a copy of every weight is trained.
    """

    def __init__(self, shapes: Shapes, pretrained: Callable[[str], Mapping[str, Any]], rank: int):
        super().__init__(autocast=False)
        self.shapes, self.rank, self._pretrained = shapes, rank, pretrained
        if rank:
            for name, (inputs, outputs) in projections(shapes).items():
                # The product starts at 0, so a new adapter changes nothing.
                first = keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5)
                self.add_weight((shapes.blocks, inputs, rank), first, name=f"{name}_down")
                self.add_weight((shapes.blocks, rank, outputs), "zeros", name=f"{name}_up")
        else:
            for name, values in pretrained("float32").items():
                self.add_weight(values.shape, "zeros", name=name).assign(values)
        self.built = True

    def adapters(self) -> Adapters:
        """Taken apart once, outside any loop."""
        if not self.rank:
            return {}
        parts = (tf.unstack(tf.cast(each, self.compute_dtype)) for each in self.weights)
        pairs = zip(projections(self.shapes), parts, parts, strict=False)
        return {name: list(zip(down, up, strict=True)) for name, down, up in pairs}

    def embed(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._table()["embedding"], tokens), tf.float32)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        """What `run` gives, `[..., width]`, to float32 `[..., tokens]`."""
        table = self._table()
        normalised = self._normalised(flatten(hidden), table["gamma"])
        logits = tf.matmul(normalised, tf.cast(table["head"], self.compute_dtype))
        return unflatten(tf.cast(logits, tf.float32), hidden)

    def run(self, embedded: tf.Tensor, given: Pass) -> tuple[tf.Tensor, list[Cache]]:
        """Float32 `[images, lanes, tokens, width]` through the blocks; also each one's cache."""
        table, axes = self._table(), shape_of(embedded)[:3]
        attention = _Attention(self.shapes, axes, given, self.compute_dtype)

        def project(rows: tf.Tensor, name: str, block: int) -> tf.Tensor:
            product = tf.matmul(rows, tf.cast(table[f"{name}_{block}"], rows.dtype))
            if not given.adapters:
                return product
            down, up = given.adapters[name][block]
            return product + tf.matmul(tf.matmul(rows, down), up)

        hidden, caches = flatten(embedded), []
        for block in range(self.shapes.blocks):
            rows = self._normalised(hidden, table[f"attend_gamma_{block}"])
            rows, cache = attention(project(rows, "attend", block), block)
            hidden += tf.cast(project(rows, "mix", block), tf.float32)
            rows = self._normalised(hidden, table[f"widen_gamma_{block}"])
            gate, inner = tf.split(project(rows, "widen", block), 2, axis=1)
            hidden += tf.cast(project(gate * tf.sigmoid(gate) * inner, "narrow", block), tf.float32)
            caches.append(cache)
        return unflatten(hidden, embedded), caches

    def _table(self) -> Mapping[str, Any]:
        if self.rank:
            return self._pretrained(self.compute_dtype)
        return {each.name: each.value for each in self.weights}

    def _normalised(self, rows: tf.Tensor, gamma: Any) -> tf.Tensor:
        power = tf.reduce_mean(rows * rows, axis=1, keepdims=True)
        scaled = rows * tf.math.rsqrt(power + self.shapes.epsilon) * gamma
        return tf.cast(scaled, self.compute_dtype)


class _Attention:
    """Grouped-query attention with rotary positions, over a shared prefix and a lane's own tokens.

    The heads of a group count as more tokens of one head, so no key or value is ever repeated.
    """

    def __init__(self, shapes: Shapes, axes: Sequence[Any], given: Pass, dtype: str):
        self._shapes, self._axes, self._given = shapes, axes, given
        steps = np.arange(0, shapes.depth, 2) / shapes.depth
        frequencies = (shapes.rotary_base**-steps).astype(np.float32)
        angles = tf.cast(given.positions, tf.float32)[:, None] * frequencies
        cos, sin = tf.cos(angles), tf.sin(angles)
        self._cos = tf.cast(tf.concat([cos, cos], axis=1), dtype)
        self._sin = tf.cast(tf.concat([-sin, sin], axis=1), dtype)
        self._mask = None
        if given.visible is not None:
            mask = _HIDDEN * (1 - tf.cast(given.visible, tf.float32))
            self._mask = tf.tile(mask, [shapes.heads // shapes.key_heads, 1])

    def __call__(self, projected: tf.Tensor, block: int) -> tuple[tf.Tensor, Cache]:
        shapes, given, (images, lanes, tokens) = self._shapes, self._given, self._axes
        queries, *new = (
            tf.reshape(part, [images, lanes, shapes.key_heads, times * tokens, shapes.depth])
            for part, times in zip(
                self._by_head(projected), (shapes.heads // shapes.key_heads, 1, 1), strict=True
            )
        )
        keys, values = cache = given.remember(block, (new[0], new[1]))
        logits = self._logits(queries, keys)
        if self._mask is not None:
            logits += self._mask
        if given.prefix:
            earlier_keys, earlier_values = given.prefix[block]
            logits = tf.concat([self._logits(queries, earlier_keys), logits], axis=-1)
            shares = tf.cast(tf.nn.softmax(logits), values.dtype)
            earlier, own = tf.split(shares, [earlier_keys.shape[3], -1], axis=-1)
            mixed = tf.matmul(earlier, earlier_values) + tf.matmul(own, values)
        else:
            mixed = tf.matmul(tf.cast(tf.nn.softmax(logits), values.dtype), values)
        if not self._is_step:
            mixed = tf.reshape(mixed, [images * lanes, shapes.heads, tokens, shapes.depth])
            mixed = tf.transpose(mixed, [0, 2, 1, 3])
        return tf.reshape(mixed, [-1, shapes.width]), cache

    @property
    def _is_step(self) -> bool:
        """With one token a lane, nothing needs transposing."""
        return isinstance(self._axes[2], int) and self._axes[2] == 1

    def _by_head(self, projected: tf.Tensor) -> list[tf.Tensor]:
        """Queries, keys and values `[images * lanes, heads, tokens, depth]`."""
        shapes, (images, lanes, tokens) = self._shapes, self._axes
        turned = shapes.heads + shapes.key_heads
        count = turned + shapes.key_heads
        if self._is_step:
            heads = tf.reshape(projected, [images * lanes, count, 1, shapes.depth])
        else:
            heads = tf.reshape(projected, [images * lanes, tokens, count, shapes.depth])
            heads = tf.transpose(heads, [0, 2, 1, 3])
        both, values = tf.split(heads, [turned, shapes.key_heads], axis=1)
        first, second = tf.split(both, 2, axis=3)
        both = both * self._cos + tf.concat([second, first], axis=3) * self._sin
        return [*tf.split(both, [shapes.heads, shapes.key_heads], axis=1), values]

    def _logits(self, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        products = tf.matmul(queries, keys, transpose_b=True)
        return tf.cast(products, tf.float32) * self._shapes.depth**-0.5
