"""Where a backbone's output holds the summary and the grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_caption.errors import CaptionError


@dataclass(frozen=True)
class Layout:
    """Tokens that form no square are one row. A vector is a class token without a grid."""

    rows: int
    columns: int
    channels: int
    class_token: bool  # whether the first of a sequence of tokens sums up the image

    @classmethod
    def of_output(cls, shape: Sequence[int], class_token: bool | None) -> Layout:
        """From the shape of one image's output. One token beyond a square is a class token."""
        *axes, channels = shape
        if len(axes) == 2 and not class_token:
            return cls(axes[0], axes[1], channels, class_token=False)
        if len(axes) > 1:
            raise CaptionError(
                "A backbone must give a feature map [rows, columns, channels], tokens [tokens, "
                "channels] or a vector [channels] for each image, and only tokens can have a "
                f"class token. This one gives {list(shape)}."
            )
        tokens = axes[0] if axes else 1
        if class_token is None or tokens == 1:
            class_token = math.isqrt(tokens - 1) ** 2 == tokens - 1
        patches = tokens - class_token
        side = math.isqrt(patches)
        rows, columns = (side, side) if side**2 == patches else (1, patches)
        return cls(rows, columns, channels, class_token)

    @property
    def largest_grid(self) -> int:
        return math.isqrt(self.rows * self.columns)

    def pack(self, output: tf.Tensor, grid_size: int) -> tf.Tensor:
        """The output as `[images, 1 + grid_size², channels]`: the summary, then the pooled grid."""
        if output.shape.rank == 2:
            return tf.expand_dims(output, 1)
        if output.shape.rank == 3 and self.class_token:
            summary, grid = output[:, :1], output[:, 1:]
        else:
            grid = tf.reshape(output, [-1, self.rows * self.columns, self.channels])
            summary = tf.reduce_mean(grid, axis=1, keepdims=True)
        if not grid_size:
            return summary
        if not self.rows == self.columns == grid_size:
            grid = tf.matmul(self._pooling(grid_size)[None], grid)
        return tf.concat([summary, grid], axis=1)

    def _pooling(self, side: int) -> np.ndarray:
        if self.rows == 1:
            return _shares(self.columns, side**2).astype(np.float32)
        return np.kron(_shares(self.rows, side), _shares(self.columns, side)).astype(np.float32)


def _shares(source: int, target: int) -> np.ndarray:
    """`[target, source]`: each cell averages the cells it covers, weighted by length."""
    edges = np.linspace(0, source, target + 1)
    cells = np.arange(source)
    overlap = np.minimum(edges[1:, None], cells + 1) - np.maximum(edges[:-1, None], cells)
    return overlap.clip(min=0) * target / source
