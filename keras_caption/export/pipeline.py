"""What an export is made from."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from keras_caption.decoding.generator import Generator
from keras_caption.decoding.rules import Captions
from keras_caption.decoding.settings import SearchSettings
from keras_caption.encoders.encoder import Encoder
from keras_caption.layers.features import Features


class Pipeline(NamedTuple):
    """A model's way from pixels to captions, in float32."""

    architecture: str
    encoder: Encoder
    generator: Generator

    def features(self, pixels: tf.Tensor) -> Features:
        return self.generator.standardize(self.encoder(pixels))

    def confidence_output(
        self, features: Features, found: Captions, settings: SearchSettings
    ) -> dict[str, tf.Tensor]:
        """A tensor cannot be null, so an uncalibrated model's export lacks this output."""
        confidence = self.generator.confidence_graph(features, found, settings)
        return {} if confidence is None else {"confidence": confidence}

    def written(self, found: Captions, settings: SearchSettings) -> tuple[list[str], tf.Tensor]:
        """Pieces of text, and for each of the search's tokens the index of its piece."""
        if not settings.sentence:
            return self.generator.vocabulary.pieces, found.tokens
        speller = self.generator.speller()
        return speller.pieces, speller.piece_ids(found.tokens)
