"""Reading an image file's header with core TensorFlow ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

Offset: TypeAlias = tf.Tensor | int

_MAX_BLOCKS = 16_384
_ORIENTATION_TAG = 0x0112
_LONG_TYPE = 4


class ImageFile:
    """A scalar string, addressed by int64 offsets. Whatever lies past its end reads as zero."""

    def __init__(self, contents: tf.Tensor):
        self.contents = contents
        self._bytes = tf.io.decode_raw(contents + b"\0", tf.uint8)
        self.length = tf.size(self._bytes, tf.int64) - 1

    def read(self, offset: Offset, count: int) -> tf.Tensor:
        """uint8 `[..., count]` for offsets `[...]`."""
        places = tf.expand_dims(tf.cast(offset, tf.int64), -1) + np.arange(count)
        return tf.gather(self._bytes, tf.minimum(places, self.length))

    def number(self, offset: Offset, count: int = 1, little: tf.Tensor | bool = False) -> tf.Tensor:
        """An unsigned integer of `count` bytes."""
        rising = 256 ** np.arange(count)
        if isinstance(little, bool):
            weights = rising if little else rising[::-1]
        else:
            weights = tf.where(little, rising, rising[::-1])
        return tf.reduce_sum(tf.cast(self.read(offset, count), tf.int64) * weights, axis=-1)

    def has(self, offset: Offset, text: bytes) -> tf.Tensor:
        return tf.reduce_all(self.read(offset, len(text)) == np.frombuffer(text, np.uint8))

    def walk(
        self,
        start: Offset,
        until: Callable[[tf.Tensor], tf.Tensor],
        block_length: Callable[[tf.Tensor], tf.Tensor],
        limit: int = _MAX_BLOCKS,
    ) -> tf.Tensor:
        """The offset of the first block in a chain that meets `until`, or the file's end."""
        (found,) = tf.while_loop(
            lambda offset: (offset < self.length) & ~until(offset),
            lambda offset: [offset + block_length(offset)],
            [tf.cast(start, tf.int64)],
            maximum_iterations=limit,
        )
        return found

    def orientation(self, exif: tf.Tensor) -> tf.Tensor:
        """The orientation tag of the EXIF data at an offset; 1, upright, if there is none."""
        start = exif + 6 * tf.cast(self.has(exif, b"Exif\0\0"), tf.int64)
        little = self.has(start, b"II")
        directory = start + self.number(start + 4, 4, little)
        entries = directory + 2 + 12 * tf.range(self.number(directory, 2, little))
        values = tf.where(
            self.number(entries + 2, 2, little) == _LONG_TYPE,
            self.number(entries + 8, 4, little),
            self.number(entries + 8, 2, little),
        )
        wanted = (self.number(entries, 2, little) == _ORIENTATION_TAG) & (values <= 8)
        wanted &= little | self.has(start, b"MM")
        return tf.maximum(tf.reduce_max(values * tf.cast(wanted, tf.int64)), 1)
