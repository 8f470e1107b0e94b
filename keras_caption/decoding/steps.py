"""A decoder and some images as a step function, which is all that search and sampling see."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from keras_caption.decoding.rules import Step
from keras_caption.layers.decoder import Context, Decoder, Extras, reverse_words
from keras_caption.layers.features import Features


class Stepper(NamedTuple):
    start: Callable[[int, Any], Any]  # (lanes, the most steps) to the first state
    step: Step
    size: int  # of the vocabulary
    backward: bool

    def in_own_order(self, tokens: tf.Tensor) -> tf.Tensor:
        """Captions as this stepper reads them. Applied twice, it gives the original."""
        return reverse_words(tokens) if self.backward else tokens


def stepper_of(decoder: Decoder, context: Context) -> Stepper:
    """The decoder's own log-probabilities, given what it has read."""

    def step(tokens: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any, Extras]:
        hidden, state, extras = decoder.step(decoder.words.embed(tokens), context, state, None)
        logits = decoder.project(hidden)
        if context.get("word_offsets") is not None:
            logits += context["word_offsets"]
        return tf.nn.log_softmax(logits), state, extras

    def start(lanes: int, length: Any) -> Any:
        return decoder.start(context, lanes, length, None)

    return Stepper(start, step, decoder.sizes.vocabulary, decoder.backward)


def captioning_stepper(decoder: Decoder, features: Features, likeliest_location: bool) -> Stepper:
    """As `stepper_of`, with the detectors of learned words having their say."""
    context = {
        **decoder.read(features, None),
        "word_offsets": decoder.detectors.offsets(features),
        "likeliest_location": likeliest_location,
    }
    return stepper_of(decoder, context)
