"""What passes between a model and its data.

A model states a `DatasetSpec`. The data set is built to it from one or more `Source`s, and carries
a `Provenance`, from which `fit` learns what it is training on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from keras_caption.text.style import Scene
from keras_caption.text.tokenizer import Tokenizer

_ATTRIBUTE = "keras_caption_provenance"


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
    def resized_via(self) -> int: ...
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
class DatasetSpec:
    owner: object  # stands for the model, so that `fit` can tell another model's data
    vocabulary: Tokenizer
    encoder: FeatureFunction
    epoch_seed: Callable[[], int]
    few_shapes: bool
    workers: Workers
    # From the number of new images, and the images, to old examples.
    rehearsal: Callable[[int, Iterable[Examples]], Examples] | None
    # From the most tokens of one image's captions to the default number of images in a batch.
    batch_size: Callable[[int], int] | None = None


class Consumer(Protocol):
    def dataset_spec(self) -> DatasetSpec: ...


@dataclass(frozen=True)
class Source:
    """One kind of example in a data set: photos, captions without photos, or rehearsed ones."""

    files: Sequence[Path]  # TFRecords with one record per image
    images_per_file: Sequence[int]
    scenes: Sequence[Scene]  # per record; an empty one is left out
    examples: Callable[[], Iterator[Examples]] | None = None  # what a model may measure itself on
    deviations: Callable[[tf.Tensor], tf.Tensor] | None = None  # noise to add to its summaries
    digests: Callable[[], Sequence[bytes]] | None = None  # per record, if they are photos


class Seen(NamedTuple):
    captions: list[str]  # those without a photo too
    photo_digests: list[bytes]


class Served:
    """Which examples a data set has handed out, also through one derived from it, as by `take`.

    Args:
        sources: Without the rehearsed examples, which come last and are never reported.
    """

    def __init__(self, sources: Sequence[Source], image_of_row: np.ndarray):
        self._sources, self._image_of_row = sources, image_of_row
        self._earlier, self._lately = np.zeros((2, len(image_of_row)), bool)

    def note(self, rows: np.ndarray) -> None:
        self._lately[rows] = True

    def note_all(self) -> None:
        self._lately[:] = True

    def begin(self) -> None:
        self._earlier |= self._lately
        self._lately[:] = False

    def read(self) -> Seen:
        """Those since `begin`. If there are none, a `cache` has been replaying the earlier ones."""
        served = set(self._image_of_row[self._lately if self._lately.any() else self._earlier])
        captions: list[str] = []
        digests: list[bytes] = []
        first = 0
        for source in self._sources:
            chosen = [first + index in served for index in range(len(source.scenes))]
            captions += [text for scene in compress(source.scenes, chosen) for text in scene]
            if source.digests and any(chosen):
                digests += compress(source.digests(), chosen)
            first += len(chosen)
        return Seen(captions, digests)


@dataclass(frozen=True, eq=False)
class Provenance:
    """What a data set was made from and for."""

    owner: object
    name: str
    identity: str  # a digest of the photos and captions
    captions: int  # those without a photo too
    batch_size: int
    steps: int
    rehearses: bool
    token_counts: np.ndarray
    files: list[Path]
    examples: Callable[[], Iterator[Examples]]  # in one order on every worker, photos first
    scenes: Sequence[Scene]  # without the rehearsed ones, which the model wrote itself
    served: Served

    def attached_to(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        setattr(dataset, _ATTRIBUTE, self)
        return dataset


def is_as_made(dataset: object) -> bool:
    """Whether it is one of ours, and not derived from it."""
    return hasattr(dataset, _ATTRIBUTE)


def provenances_of(dataset: object) -> list[Provenance]:
    """Also of a data set that was derived from ours or mixes several, as by `take` or `zip`."""
    if is_as_made(dataset):
        return [getattr(dataset, _ATTRIBUTE)]
    if not isinstance(dataset, tf.data.Dataset):
        return []
    # Every transformation has to implement this, and tf.data offers no public way to its inputs.
    sources = dataset._inputs()  # noqa: SLF001
    return list(dict.fromkeys(each for source in sources for each in provenances_of(source)))
