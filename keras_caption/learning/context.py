"""The known words that come with a new thing, as "wave" and "rides" do with a surfer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_caption.decoding.forced import outputs_of
from keras_caption.decoding.generator import Generator
from keras_caption.learning.rows import batches_of
from keras_caption.text.tokens import END

# Chosen on Flickr8k's training photos and dev split.
_PRIOR_USES = 2.0
_STRENGTH = 1.5
_FEWEST_PHOTOS = 2  # A word of one photo says more about that photo than about the thing.
_SMALLEST, _LARGEST = 0.1, 2.5


def context_of(
    student: Generator, features: np.ndarray, scenes: Sequence[Sequence[str]]
) -> list[tuple[int, float]]:
    """(id, logit offset), by how much more or less the captions use a word than the model would."""
    if len(scenes) < _FEWEST_PHOTOS:
        return []
    decoder, size = student.decoders[0], len(student.vocabulary)
    used, expected, photos = np.zeros((3, size))
    for batch, tokens in batches_of(student, features, scenes):
        outputs, targets = outputs_of(decoder, batch, tf.constant(tokens))
        expected += tf.nn.softmax(decoder.logits(outputs)).numpy().sum(axis=0)
        used += np.bincount(targets.numpy(), minlength=size)
    for captions in scenes:
        photos[np.unique(student.vocabulary.encode(list(captions)).flat_values)] += 1
    offsets = _STRENGTH * np.log((used + _PRIOR_USES) / (expected + _PRIOR_USES))
    offsets = np.clip(offsets, -_LARGEST, _LARGEST * (photos >= _FEWEST_PHOTOS))
    offsets[[*range(END + 1), *student.stages.learned_words.ids]] = 0
    kept = np.flatnonzero(np.abs(offsets) >= _SMALLEST).tolist()
    return [(token, round(float(offsets[token]), 2)) for token in kept]
