"""A decoder and some images as a step function, which is all that search and sampling see."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding.rules import Step
from keras_caption.layers.decoder import Context, Decoder, Extras, reverse_words
from keras_caption.layers.detectors import Detectors
from keras_caption.layers.features import Features

_ALREADY_SAID = -40.0  # Not impossible, as `include` may ask for two forms of a word.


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
    return _naming_once(stepper_of(decoder, context), decoder.detectors, features)


def _naming_once(stepper: Stepper, detectors: Detectors, features: Features) -> Stepper:
    """After a learned word, the other words share what all of its forms would have had."""
    terms = detectors.lexicon.terms
    written = [index for index, term in enumerate(terms) if term.forms[0] not in term.untrained]
    if not written:
        return stepper
    forms = np.array(
        [np.isin(np.arange(stepper.size), terms[index].forms) for index in written], np.float32
    )
    seen = tf.cast(tf.gather(detectors.term_scores(features), written, axis=1) > 0, tf.float32)

    def start(lanes: int, length: Any) -> Any:
        return stepper.start(lanes, length), tf.tile(0 * seen[:, None], [1, lanes, 1])

    def step(tokens: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any, Extras]:
        log_probabilities, inner, extras = stepper.step(tokens, state[0])
        said = tf.maximum(state[1], tf.gather(forms.T, tokens) * seen[:, None])
        lowered = log_probabilities + _ALREADY_SAID * tf.matmul(said, forms)
        return tf.nn.log_softmax(lowered), (inner, tf.ensure_shape(said, state[1].shape)), extras

    return stepper._replace(start=start, step=step)
