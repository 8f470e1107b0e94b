"""What an export is made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding.generator import Generator
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.stage import Candidates
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.layers.features import Features


class Pipeline(NamedTuple):
    """A model's way from pixels to captions, in float32."""

    architecture: str
    encoder: Encoder
    generator: Generator
    merges_tokens: bool = False  # and so takes one image at a time

    def features(self, pixels: tf.Tensor) -> Features:
        encode = self.encoder.with_merged_tokens if self.merges_tokens else self.encoder
        return self.generator.standardize(encode(pixels))

    def expected_features(self, pixels: np.ndarray) -> np.ndarray:
        """Packed and not yet standardised: what an exact export would compute."""
        if not self.merges_tokens:
            return self.encoder.encode(pixels)
        return np.concatenate([self.encoder.with_merged_tokens(each[None]) for each in pixels])

    def merging_tokens(self) -> Pipeline:
        if not self.encoder.can_merge_tokens:
            raise CaptionError(
                "Tokens can be merged only for a model that reads siglip-base's summary and no "
                "grid, such as general. Leave that option out."
            )
        return self._replace(merges_tokens=True)

    @property
    def tokens(self) -> Sequence[str]:
        """The word of each id that the graph can give: the lines of `vocabulary.txt`."""
        vocabulary = self.generator.vocabulary
        return [*vocabulary.tokens, *(word.lower() for word in vocabulary.appendix)]

    @property
    def pieces(self) -> Sequence[str]:
        """Each of `tokens` as it is joined into a caption, with a space before it or none."""
        return self.generator.vocabulary.pieces

    def written(self, found: Candidates, settings: SearchSettings) -> tuple[list[str], tf.Tensor]:
        """Pieces of text, and for each of the search's tokens the index of its piece."""
        if not settings.sentence:
            return list(self.pieces), found.tokens
        speller = self.generator.speller()
        return speller.pieces, speller.piece_ids(found.tokens)


class Job(NamedTuple):
    """What a format's writer and checker are given."""

    model: Pipeline
    settings: SearchSettings
    quantize: str
    model_files: Mapping[str, str]  # for TFLite, each signature's file, which they may share
