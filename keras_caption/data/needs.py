"""What a data set has to be told about the model that it will feed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from keras_caption.data.vocabulary import Vocabulary

Scene = tuple[str, ...]  # the captions of one image, seen or unseen


class Examples(NamedTuple):
    features: np.ndarray  # [images, 1 + locations, channels]
    scenes: Sequence[Scene]


class TextFunction(Protocol):
    name: str

    def fingerprint(self) -> str: ...
    def encode(self, scenes: Sequence[Scene]) -> np.ndarray: ...
    def deviations(self, noise: tf.Tensor) -> tf.Tensor: ...


class FeatureFunction(Protocol):
    grid_size: int
    trainable: bool

    @property
    def name(self) -> str: ...
    @property
    def in_bfloat16(self) -> bool: ...
    @property
    def image_size(self) -> int: ...
    @property
    def feature_shape(self) -> tuple[int, int]: ...
    def fingerprint(self) -> str: ...
    def encode(self, pixels: np.ndarray, xla: bool = False) -> np.ndarray: ...
    def text_encoder(self) -> TextFunction: ...


@dataclass(frozen=True)
class Workers:
    """This process's place in a distributed run."""

    count: int = 1
    index: int = 0
    replicas: int = 1  # on all workers together


@dataclass(frozen=True, eq=False)
class Needs:
    owner: object  # stands for the model, so that `fit` can tell another model's data
    vocabulary: Vocabulary
    encoder: FeatureFunction
    epoch_seed: Callable[[], int]
    few_shapes: bool
    workers: Workers
    rehearsal: Callable[[int], Examples] | None  # from the number of new images to old examples


class Consumer(Protocol):
    def data_needs(self) -> Needs: ...
