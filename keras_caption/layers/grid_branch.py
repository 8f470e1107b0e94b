"""Lets a transformer that was trained on summaries learn where things are, from the grid.

The branch adds nothing at first, so a preset starts out with the captions that it had.
"""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf

from keras_caption.layers.linear import Linear
from keras_caption.layers.named import NamedWeights
from keras_caption.layers.noise import Noise, dropout
from keras_caption.layers.shapes import shape_of
from keras_caption.layers.transformer_blocks import KeysAndValues, Pass, attend

# New weights must learn sooner than the trained ones beside them. Adam's steps have one size for
# all weights, so those that are stored this much smaller learn this much faster.
_PACE = 10.0


class GridBranch(keras.Layer):
    """Attention to the grid, for after each of a decoder's blocks.

    Text and rehearsed examples have no grid, which shows in that all of their cells are equal.
    """

    def __init__(self, locations: int, channels: int, width: int, blocks: int, heads: int):
        super().__init__()
        self.heads = heads
        self.location = QuickLinear(channels, width)
        self.places = Places(locations, width)
        self.inputs = [QuickLinear(width, 2 * width) for _ in range(blocks)]
        self.queries = [QuickLinear(width, width) for _ in range(blocks)]
        self.outputs = [QuickLinear(width, width, use_bias=False) for _ in range(blocks)]
        for layer in self.outputs:
            layer.kernel.assign(np.zeros(layer.kernel.shape))
        self.built = True

    def read(self, grid: tf.Tensor, rate: float, noise: Noise | None) -> list[KeysAndValues]:
        """For each block, the keys and values of `[images, locations, channels]`."""
        spread = tf.reduce_max(tf.abs(grid - grid[:, :1]), axis=[1, 2], keepdims=True)
        has_grid = tf.minimum(1e4 * spread, 1)
        if noise is not None:
            # They borrow a photo's. Otherwise the model would learn to keep what it knew only for
            # pictures without a grid, and in use every picture has one.
            own = has_grid[:, 0, 0] > 0
            lender = tf.argmax(tf.cast(own, tf.int32), output_type=tf.int32)
            chosen = tf.where(own, tf.range(shape_of(grid)[0]), lender)
            grid, has_grid = tf.gather(grid, chosen), tf.gather(has_grid, chosen)
        # The scale was measured on the user's pictures, and other pictures can lie far outside it.
        cells = self.location(dropout(_unit_scale(grid, [1, 2]), rate, noise))
        cells = self.places(tf.nn.relu(cells))
        pairs = (tf.split(layer(cells), 2, axis=-1) for layer in self.inputs)
        return [(keys, has_grid * values) for keys, values in pairs]

    def look(self, block: int, words: tf.Tensor, grid: KeysAndValues, run: Pass) -> tf.Tensor:
        """What to add to the tokens `[tokens, width]` that come out of a block."""
        queries = run.layout.by_image(self.queries[block](_unit_scale(words, [-1])))
        seen, _ = attend(queries, grid, self.heads)
        return self.outputs[block](run.layout.tokens(seen))


class QuickLinear(Linear):
    def __init__(self, inputs: int, outputs: int, use_bias: bool = True):
        super().__init__(inputs, outputs, use_bias)
        self.kernel.assign(self.kernel / _PACE)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return _PACE * super().call(values)


class Places(NamedWeights):
    """Adds to each cell a learned vector for its place."""

    def __init__(self, locations: int, width: int):
        super().__init__()
        initializer = keras.initializers.RandomNormal(stddev=0.5 / _PACE)
        self.embedding = self.add_weight((1, locations, width), initializer, name="embedding")
        self.built = True

    def call(self, cells: tf.Tensor) -> tf.Tensor:
        return cells + _PACE * self.embedding


def _unit_scale(values: tf.Tensor, axes: list[int]) -> tf.Tensor:
    power = tf.reduce_mean(tf.square(tf.cast(values, tf.float32)), axes, keepdims=True)
    return values * tf.cast(tf.math.rsqrt(power + 1e-6), values.dtype)
