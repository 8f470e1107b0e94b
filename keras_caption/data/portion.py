"""One kind of example in a data set: photos, captions without photos, or rehearsed ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from keras_caption.data.needs import Examples, Scene


@dataclass(frozen=True)
class Portion:
    files: Sequence[Path]  # TFRecords with one record per image
    images_per_file: Sequence[int]
    scenes: Sequence[Scene]  # per record; an empty one is left out
    examples: Callable[[], Iterator[Examples]] | None = None  # what a model may measure itself on
    deviations: Callable[[tf.Tensor], tf.Tensor] | None = None  # noise to add to its summaries
    photos: Callable[[], Iterable[bytes]] = tuple  # the bytes of the photos' files
