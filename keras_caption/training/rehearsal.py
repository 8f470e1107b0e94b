"""Keeping what a model knew while it is fine-tuned, by training on its own captions too."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from keras_caption.data.spec import Examples
from keras_caption.decoding.generator import Generator
from keras_caption.decoding.rules import IMPOSSIBLE
from keras_caption.decoding.settings import SearchSettings
from keras_caption.layers.memory import directions
from keras_caption.training.measuring import is_trained

# Chosen on Flickr8k's dev split and the everyday val split.
_PER_NEW_IMAGE = 4
_FEWEST = 512
_CAPTIONS = 3
_FAR_SHARE = 0.25


class Rehearsal:
    """A teacher's captions of stand-ins for the photos that it was trained on.

    A file holds no teacher, as the model itself is one until it trains: it only has to keep to
    the teacher's search `settings`, and to the first `known_tokens` of its vocabulary.
    """

    def __init__(
        self, known_tokens: int, settings: SearchSettings, teacher: Generator | None = None
    ):
        self.known_tokens, self.settings, self._teacher = known_tokens, settings, teacher

    @classmethod
    def of(cls, teacher: Generator) -> Rehearsal | None:
        """A model that reads a grid remembers too little of a photo to caption it."""
        if teacher.reads_grid or not is_trained(teacher.decoders):
            return None
        return cls(len(teacher.vocabulary), teacher.defaults, teacher)

    def catch_up(self, student: Generator) -> None:
        """For a model that goes on to learn: its later files rehearse all that it then knows."""
        self.known_tokens, self.settings = len(student.vocabulary), student.defaults

    def examples(
        self, copy_student: Callable[[], Generator], new_images: int, new: Iterable[Examples]
    ) -> Examples:
        teacher = self._teacher = self._teacher or self._as_teacher(copy_student())
        stand_ins = teacher.stages.memory.to_rehearse()
        # Stand-ins of a model that remembers nothing lie anywhere, also among the user's photos.
        if teacher.stages.names or not len(teacher.stages.memory.means()):
            stand_ins = _far_from(new, stand_ins, teacher)
        count = min(len(stand_ins), max(_FEWEST, _PER_NEW_IMAGE * new_images))
        # From all over the memory, which holds the latest run's groups before earlier ones.
        chosen = stand_ins[np.arange(count) * len(stand_ins) // count]
        packed = teacher.standardize.summaries_toward(chosen)[:, np.newaxis]
        beams = teacher.search(packed, teacher.settings(_CAPTIONS, names=False))
        return Examples(packed, [tuple(text for text, _ in beam[:_CAPTIONS]) for beam in beams])

    def get_config(self) -> dict[str, Any]:
        return {"known_tokens": self.known_tokens, "search": dataclasses.asdict(self.settings)}

    @classmethod
    def from_config(cls, config: dict[str, Any] | None) -> Rehearsal | None:
        if config is None:
            return None
        return cls(int(config["known_tokens"]), SearchSettings(**config["search"]))

    def _as_teacher(self, copy: Generator) -> Generator:
        copy.defaults = self.settings
        for decoder in copy.decoders:
            bias = decoder.words.bias.numpy()
            bias[self.known_tokens :] = IMPOSSIBLE
            decoder.words.bias.assign(bias)
        return copy


def _far_from(new: Iterable[Examples], stand_ins: np.ndarray, teacher: Generator) -> np.ndarray:
    """The stand-ins least like the user's. On the others, the user's wording is to win."""
    summaries = (summary for each in new for summary in each.features[:, :1])
    if not (sample := [*itertools.islice(summaries, len(stand_ins))]):
        return stand_ins
    nearest = (stand_ins @ directions(teacher.standardize(np.stack(sample))).numpy().T).max(axis=1)
    return stand_ins[nearest <= np.quantile(nearest, _FAR_SHARE)]
