"""What an export is made from."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from keras_caption.decoding.generator import Generator
from keras_caption.encoders.encoder import Encoder
from keras_caption.layers.features import Features


class Pipeline(NamedTuple):
    """A model's way from pixels to captions, in float32."""

    architecture: str
    encoder: Encoder
    generator: Generator

    def features(self, pixels: tf.Tensor) -> Features:
        return self.generator.standardize(self.encoder(pixels))
