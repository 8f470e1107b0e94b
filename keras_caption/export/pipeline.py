"""What an export is made from."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding.generator import Generator
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.speller import Speller
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.layers.features import Features


class Pipeline(NamedTuple):
    """A model's way from pixels to captions, in float32."""

    architecture: str
    encoder: Encoder
    generator: Generator
    training_images: int | None = None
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
    def token_bytes(self) -> Sequence[bytes]:
        """What each id that the graph can give adds to a caption."""
        return self.generator.vocabulary.token_bytes

    def speller(self, settings: SearchSettings) -> Speller | None:
        """Only a vocabulary without capitals and punctuation needs one, to write sentences."""
        is_needed = settings.sentence and self.generator.vocabulary.is_lower_case
        return self.generator.speller() if is_needed else None


class Job(NamedTuple):
    """What a format's writer and checker are given."""

    model: Pipeline
    settings: SearchSettings
    quantize: str
    model_files: Mapping[str, str]  # for TFLite, each signature's file, which they may share

    def description(self) -> dict[str, Any]:
        """What every format says of itself. Of the training data, that is only how much it was."""
        return {
            "architecture": self.model.architecture,
            "encoder": Path(self.model.encoder.name).name,  # A SmolVLM may be named by its folder.
            "image_size": self.model.encoder.image_size,
            "resized_via": self.model.encoder.resized_via,
            "search": dataclasses.asdict(self.settings),
            "calibrated": self.model.generator.stages.is_calibrated,
            "training_images": self.model.training_images,
        }
