"""For each learned word, whether its thing is in the photo."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.layers.features import Features
from keras_caption.layers.lexicon import Lexicon
from keras_caption.layers.named import NamedWeights

LOWEST_OFFSET, HIGHEST_OFFSET = -20.0, 2.0


def directions(features: Features) -> tf.Tensor:
    """Standardised features to what a detector reads: unit vectors `[images, channels]`."""
    summary = tf.cast(features.summary, tf.float32)
    return summary * tf.math.rsqrt(tf.reduce_sum(tf.square(summary), -1, keepdims=True) + 1e-6)


class Detectors(NamedWeights):
    """A linear score of the photo, added to a learned word's logit at every step of a search.

    It also keeps a sample of the training photos, as counter-examples for new detectors.
    A detector sees its thing where its score is above 0.
    """

    def __init__(
        self, ids: Sequence[int], vocabulary: int, channels: int, photos: int, **kwargs: Any
    ):
        super().__init__(autocast=False, **kwargs)
        self.lexicon = Lexicon()
        self._ids = list(ids)
        self._placement = (np.array(ids)[:, None] == np.arange(vocabulary)).astype(np.float32)
        fixed = {"initializer": "zeros", "trainable": False, "autocast": False}
        self.photos = self.add_weight((photos, channels), dtype="float16", name="photos", **fixed)
        self.kernel = self.add_weight((len(ids), channels), name="kernel", **fixed)
        self.bias = self.add_weight((len(ids),), name="bias", **fixed)
        self.built = True

    def remembered(self) -> np.ndarray:
        photos = self.photos.numpy().astype(np.float32)
        return photos[photos.any(axis=1)]

    def store(self, photos: np.ndarray) -> None:
        """Keeps the first so many different ones. Empty slots are zeros."""
        photos = photos.astype(np.float16)
        photos = photos[np.sort(np.unique(photos, axis=0, return_index=True)[1])]
        slots = np.zeros(self.photos.shape, np.float16)
        slots[: len(photos)] = photos[: len(slots)]
        self.photos.assign(slots)

    def restore_lexicon(self, config: Mapping[str, Any] | None) -> None:
        self.lexicon = Lexicon.from_config(config, self._placement.shape[1], tuple(self._ids))

    def assign(self, ids: Iterable[int], kernel: np.ndarray, bias: np.ndarray | float) -> None:
        slots = list(map(self._ids.index, ids))
        for variable, value in ((self.kernel, kernel), (self.bias, bias)):
            table = variable.numpy()
            table[slots] = value
            variable.assign(table)

    def share(self, pairs: Sequence[tuple[int, int]]) -> None:
        """The second word of each pair gets the first one's detector."""
        slots = [self._ids.index(first) for first, _ in pairs]
        seconds = [second for _, second in pairs]
        self.assign(seconds, self.kernel.numpy()[slots], self.bias.numpy()[slots])

    def switch_off(self, ids: np.ndarray) -> None:
        """For words that go on to be trained like any other: a detector would overrule that."""
        kept = 1 - self._placement[:, ids].sum(axis=1)
        self.kernel.assign(self.kernel * kept[:, None])
        self.bias.assign(self.bias * kept)

    def offsets(self, features: Features) -> tf.Tensor | None:
        """`[images, 1, vocabulary]`, or None without learned words.

        Known words get exactly 0, unless a detector sees its thing.
        """
        if not len(self._placement):
            return None
        scores = self._scores(features)
        offsets = tf.clip_by_value(scores, LOWEST_OFFSET, HIGHEST_OFFSET)
        if untrained := self.lexicon.untrained:
            offsets = tf.where((scores > 0) & np.isin(self._ids, untrained), LOWEST_OFFSET, offsets)
        offsets = tf.matmul(offsets, self._placement)
        context = self.lexicon.context_table(self._placement.shape[1])
        if len(terms := np.flatnonzero(context.any(axis=1)).astype(np.int32)):
            seen = tf.cast(tf.gather(self.term_scores(features), terms, axis=1) > 0, tf.float32)
            seen /= tf.maximum(tf.reduce_sum(seen, axis=1, keepdims=True), 1.0)
            offsets += tf.matmul(seen, context[terms])
        return tf.expand_dims(offsets, 1)

    def term_scores(self, features: Features) -> tf.Tensor:
        """`[images, terms]`, for the terms of the lexicon."""
        slots = [self._ids.index(term.forms[0]) for term in self.lexicon.terms]
        return tf.gather(self._scores(features), slots, axis=1)

    def _scores(self, features: Features) -> tf.Tensor:
        return tf.matmul(directions(features), self.kernel, transpose_b=True) + self.bias
