"""What a data set was made from and for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_caption.data.needs import Examples, Scene

_ATTRIBUTE = "keras_caption_origin"


@dataclass(frozen=True, eq=False)
class Origin:
    owner: object
    name: str
    identity: str  # a digest of the photos and captions
    images: int
    captions: int  # those without a photo too
    batch_size: int
    steps: int
    rehearses: bool
    token_counts: np.ndarray
    files: list[Path]
    examples: Callable[[], Iterator[Examples]]  # in one order on every worker, photos first
    scenes: Sequence[Scene]  # without the rehearsed ones, which the model wrote itself
    photos: Callable[[], Iterator[bytes]]

    def attached_to(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        setattr(dataset, _ATTRIBUTE, self)
        return dataset


def origins_of(dataset: object) -> list[Origin]:
    """Also of a data set that was derived from ours or mixes several, as by `take` or `zip`."""
    if hasattr(dataset, _ATTRIBUTE):
        return [getattr(dataset, _ATTRIBUTE)]
    if not isinstance(dataset, tf.data.Dataset):
        return []
    # Every transformation has to implement this, and tf.data offers no public way to its inputs.
    sources = dataset._inputs()  # noqa: SLF001
    return list(dict.fromkeys(origin for source in sources for origin in origins_of(source)))
