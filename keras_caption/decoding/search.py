"""Search in two stages: steppers propose captions, and steppers rank them."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from keras_caption.decoding import forced, rules
from keras_caption.decoding.beam import beam_search
from keras_caption.decoding.constraints import Phrase, automaton
from keras_caption.decoding.rules import IMPOSSIBLE, Captions
from keras_caption.decoding.sampling import sample
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.decoding.steps import Stepper
from keras_caption.noise import Noise
from keras_caption.tokens import PAD


def search(
    steppers: Sequence[Stepper], settings: SearchSettings, include: Sequence[Phrase] = ()
) -> Captions:
    """`beam_width` captions per image. Several steppers pool their beams, and all score each."""
    beams = [propose(stepper, settings, include) for stepper in steppers]
    if len(beams) == 1:
        return beams[0]
    return rank(steppers, tf.concat([beam.tokens for beam in beams], axis=1), settings)


def propose(stepper: Stepper, settings: SearchSettings, include: Sequence[Phrase] = ()) -> Captions:
    """One stepper's beam, in reading order."""
    phrases = [phrase[::-1] if stepper.backward else phrase for phrase in include]
    table = automaton(phrases, stepper.size)
    state = stepper.start(len(table) * settings.beam_width, settings.max_length + 1)
    found = beam_search(stepper.step, state, table, settings)
    return found._replace(tokens=stepper.in_own_order(found.tokens))


def rank(judges: Sequence[Stepper], tokens: tf.Tensor, settings: SearchSettings) -> Captions:
    """The `beam_width` best different captions among `[images, lanes, time]`."""
    totals = tf.where(_is_new_caption(tokens), mean_log_probability(judges, tokens), IMPOSSIBLE)
    return rules.best(rules.scored(tokens, totals, settings.length_penalty), settings.beam_width)


def mean_log_probability(judges: Sequence[Stepper], tokens: tf.Tensor) -> tf.Tensor:
    """`[images, lanes]`, of the captions `[images, lanes, time]`."""
    _, lanes, length = tokens.shape
    totals = [
        forced.log_probability(judge.step, judge.start(lanes, length), judge.in_own_order(tokens))
        for judge in judges
    ]
    return tf.add_n(totals) / len(totals)


def draw(
    stepper: Stepper, settings: SearchSettings, sampling: SamplingSettings, count: int, noise: Noise
) -> Captions:
    """`count` random captions per image, in reading order."""
    state = stepper.start(count, settings.max_length + 1)
    drawn = sample(stepper.step, state, settings, sampling, noise)
    return drawn._replace(tokens=stepper.in_own_order(drawn.tokens))


def _is_new_caption(tokens: tf.Tensor) -> tf.Tensor:
    """`[images, lanes]`: the lane holds a caption, and no earlier lane holds the same."""
    differences = tf.reduce_sum(tf.cast(tokens[:, :, None] != tokens[:, None], tf.int32), axis=-1)
    lanes = tf.range(tokens.shape[1])
    copies = tf.cast((differences == 0) & (lanes[None] < lanes[:, None]), tf.int32)
    return (tf.reduce_sum(copies, axis=-1) == 0) & (tokens[:, :, 0] != PAD)
