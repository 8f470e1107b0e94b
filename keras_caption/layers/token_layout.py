"""A batch's tokens as one matrix without padding, and the ways to and from the padded batch."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from keras_caption.shapes import flatten


class TokenLayout:
    """For captions `[images, lanes, time]`. Without the mask `real`, every position is a token."""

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
