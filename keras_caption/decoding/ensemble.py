"""Several models that write one caption together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.decoding.generator import Generator
from keras_caption.decoding.rules import Beam
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.stage import Candidates, Request
from keras_caption.decoding.steering import Phrase, Steering
from keras_caption.decoding.steps import Stepper, averaged, captioning_stepper
from keras_caption.errors import CaptionError
from keras_caption.layers.features import Features
from keras_caption.text.vocabulary import Vocabulary

_EXAMPLES = 3


class Ensemble(Generator):
    """A generator whose every step is the mean of its members' in that direction.

    Each member reads its own encoder's features, which `side_by_side` joins into one array. The
    spelling, the names and the attention are the first member's. There is no confidence, as each
    member's was calibrated on captions that it wrote alone.
    """

    def __init__(self, members: Sequence[Generator]):
        for place, member in enumerate(members[1:], 2):
            _require_same_words(members[0].vocabulary, member.vocabulary, place)
        decoders = [decoder for member in members for decoder in member.decoders]
        standardize: Any = _EachOwn(members)
        first = members[0]
        super().__init__(first.vocabulary, standardize, decoders, first.stages)
        self._members = tuple(members)

    def _steppers(self, features: Any, settings: SearchSettings) -> list[Stepper]:
        writing = self._in_direction(settings.direction)
        steppers = [
            captioning_stepper(decoder, member.stages.learned_words, own, settings)
            for member, own in zip(self._members, features, strict=True)
            for decoder in member.decoders
            if decoder in writing
        ]
        directions = sorted({stepper.backward for stepper in steppers})
        return [averaged([each for each in steppers if each.backward == d]) for d in directions]

    def steering(self, settings: SearchSettings, include: Sequence[Phrase] = ()) -> Steering:
        return self._members[0].steering(settings, include)

    def _staged(self, found: Beam, features: Any, request: Request) -> Candidates:
        return super()._staged(found, features[0], request)._replace(confidence=None)

    def attention_graph(
        self, features: Any, tokens: tf.Tensor, settings: SearchSettings
    ) -> tf.Tensor:
        return self._members[0].attention_graph(features[0], tokens, settings)


def side_by_side(packed: Sequence[np.ndarray]) -> np.ndarray:
    """Each member's packed features of the same images, as an `Ensemble` takes them."""
    return np.concatenate([each.reshape(len(each), -1) for each in packed], axis=1)


class _EachOwn:
    """Undoes `side_by_side`, and lets each member standardise its part."""

    def __init__(self, members: Sequence[Generator]):
        self._layers = [member.standardize for member in members]
        self._widths = [math.prod(layer.feature_shape) for layer in self._layers]
        self.feature_shape = (sum(self._widths),)

    def __call__(self, joined: tf.Tensor) -> list[Features]:
        parts = zip(self._layers, tf.split(joined, self._widths, axis=1), strict=True)
        return [layer(tf.reshape(part, [-1, *layer.feature_shape])) for layer, part in parts]


def _require_same_words(first: Vocabulary, other: Vocabulary, place: int) -> None:
    if first.tokens == other.tokens:
        return
    unshared = [word for word in (*first.words, *other.words) if (word in first) != (word in other)]
    finding = "has the first one's words in another order"
    if unshared:
        finding = (
            f"has {len(other.words):,} words and the first has {len(first.words):,}, and only one "
            f"of them knows {', '.join(map(repr, unshared[:_EXAMPLES]))}"
        )
    raise CaptionError(
        f"The vocabularies of an ensemble's models must be the same, but model {place} {finding}. "
        "Use models that were trained on the same captions, with the same vocabulary options."
    )
