"""Two pretrained encoders as one: the grid of the first, under the summary of the second."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_caption.encoders.encoder import Encoder
from keras_caption.encoders.fingerprint import short_digest
from keras_caption.encoders.registry import encoder_spec
from keras_caption.encoders.text import TextEncoder


class EncoderPair(Encoder):
    """The summary is filled up with zeros to the grid's width."""

    def __init__(self, grid: str, summary: str):
        super().__init__(grid)
        self.summarizer = Encoder(summary, grid_size=0)

    def network(self) -> keras.Model:
        self.summarizer.network()
        return super().network()

    def fingerprint(self) -> str:
        name = self.summarizer.name
        return short_digest(super().fingerprint(), name, encoder_spec(name).revision)

    def text_encoder(self) -> TextEncoder:
        return self.summarizer.text_encoder()

    def prefer_bfloat16(self) -> None:
        self.summarizer.prefer_bfloat16()
        super().prefer_bfloat16()

    def copy(self, grid_size: int | None = None) -> Encoder:
        return EncoderPair(self.name, self.summarizer.name)

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        summary = self.summarizer(_resized(pixels, self.summarizer.image_size))
        spare = self.feature_shape[1] - summary.shape[2]
        summary = tf.pad(summary, [[0, 0], [0, 0], [0, spare]])
        return tf.concat([summary, super().__call__(pixels)[:, 1:]], axis=1)


def _resized(pixels: tf.Tensor, size: int) -> tf.Tensor:
    """Pillow's bicubic resizing as two products, since TFLite has no operation for it."""
    values = tf.transpose(tf.cast(pixels, tf.float32), [0, 3, 1, 2])
    for _ in range(2):
        _, _, kept, shrunk = values.shape
        identity = Image.fromarray(np.eye(shrunk, dtype=np.float32))
        weights = np.array(identity.resize((size, shrunk), Image.Resampling.BICUBIC))
        rows = tf.matmul(tf.reshape(values, [-1, shrunk]), weights)
        values = tf.transpose(tf.reshape(rows, [-1, 3, kept, size]), [0, 1, 3, 2])
    return tf.clip_by_value(tf.transpose(values, [0, 2, 3, 1]), 0, 255)
