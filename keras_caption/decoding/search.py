"""Search in two stages: steppers propose captions, and steppers rank them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_caption.decoding import forced, rules
from keras_caption.decoding.beam import beam_search, diverse_captions
from keras_caption.decoding.rules import IMPOSSIBLE, Beam
from keras_caption.decoding.sampling import sample
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.decoding.steering import UNSTEERED, Steering, automaton, with_ending
from keras_caption.decoding.steps import (
    Stepper,
    excluding,
    in_any_case,
    starting_with,
    without_doubling,
    without_repeats,
)
from keras_caption.errors import CaptionError
from keras_caption.layers.noise import Noise
from keras_caption.text.tokenizer import MAX_DOUBLED_PIECES
from keras_caption.text.tokens import PAD


def search(
    steppers: Sequence[Stepper], settings: SearchSettings, steering: Steering = UNSTEERED
) -> Beam:
    """`beam_width` captions per image. Several steppers pool their beams, and all score each.

    Diverse beams are pooled with the plain ones, so that the best caption is never lost.
    """
    kinds = dict.fromkeys([dataclasses.replace(settings, diversity=0), settings])
    beams = [propose(stepper, kind, steering) for kind in kinds for stepper in steppers]
    if len(beams) == 1:
        return beams[0]
    pool = rules.pooled(beams)
    if len(steppers) > 1:
        totals = mean_log_probability(steppers, pool.tokens)
        pool = rules.scored(pool.tokens, totals, settings.length_penalty)
    return rank(pool, settings)


def propose(stepper: Stepper, settings: SearchSettings, steering: Steering = UNSTEERED) -> Beam:
    """One stepper's beam, in reading order."""
    table = automaton_of(steering, stepper.size, stepper.backward)
    steered = _held(stepper, settings, steering)
    state = steered.start(len(table) * settings.beam_width, settings.max_length + 1)
    has_ending = stepper.backward and bool(steering.start)
    found = beam_search(steered.step, state, table, settings, try_every_length=has_ending)
    return found._replace(tokens=stepper.in_own_order(found.tokens))


def rank(pool: Beam, settings: SearchSettings) -> Beam:
    """The `beam_width` best different captions of a pool."""
    is_new = is_new_caption(pool.tokens)
    tokens = pool.tokens * tf.cast(is_new, tf.int32)[:, :, None]
    pool = Beam(tokens, tf.where(is_new, pool.scores, IMPOSSIBLE))
    if settings.diversity:
        return diverse_captions(pool, settings)
    return rules.best(pool, settings.beam_width)


def automaton_of(steering: Steering, size: int, backward: bool) -> np.ndarray:
    """Of the required words. For a backward stepper, a caption's start is a required ending."""
    table = automaton([phrase[::-1] if backward else phrase for phrase in steering.include], size)
    if steering.caseless:
        table = table[:, steering.caseless]
    if backward and steering.start:
        return with_ending(table, steering.start[::-1], steering.not_after_start)
    return table


def mean_log_probability(judges: Sequence[Stepper], tokens: tf.Tensor) -> tf.Tensor:
    """`[images, lanes]`, of the captions `[images, lanes, time]`."""
    _, lanes, length = tokens.shape
    totals = [
        forced.log_probability(judge.step, judge.start(lanes, length), judge.in_own_order(tokens))
        for judge in judges
    ]
    return tf.add_n(totals) / len(totals)


def draw(
    stepper: Stepper,
    settings: SearchSettings,
    sampling: SamplingSettings,
    count: int,
    noise: Noise,
    steering: Steering = UNSTEERED,
) -> Beam:
    """`count` random captions per image, in reading order."""
    if stepper.backward and steering.start:
        raise CaptionError(
            "A backward decoder draws the first words last, so its samples cannot be given a "
            "start. Search instead, or choose the direction forward."
        )
    steered = _held(stepper, settings, steering)
    state = steered.start(count, settings.max_length + 1)
    drawn = sample(steered.step, state, settings, sampling, noise)
    return drawn._replace(tokens=stepper.in_own_order(drawn.tokens))


def _held(stepper: Stepper, settings: SearchSettings, steering: Steering) -> Stepper:
    """Keeps to the part of the steering that can be decided token by token."""
    start = () if stepper.backward else steering.start
    stepper = without_repeats(excluding(stepper, steering.exclude), steering.contents)
    # A longer word would repeat an n-gram, so `no_repeat_ngram=0` lifts this rule too.
    longest = MAX_DOUBLED_PIECES if steering.continuations else 1
    pieces = min(longest, max(settings.no_repeat_ngram - 1, 0))
    stepper = without_doubling(stepper, steering.single, steering.continuations, pieces)
    stepper = in_any_case(stepper, steering.caseless)
    return starting_with(stepper, start, steering.not_after_start)


def is_new_caption(tokens: tf.Tensor) -> tf.Tensor:
    """`[images, lanes]`: the lane holds a caption, and no earlier lane holds the same."""
    differences = tf.reduce_sum(tf.cast(tokens[:, :, None] != tokens[:, None], tf.int32), axis=-1)
    lanes = tf.range(tokens.shape[1])
    copies = tf.cast((differences == 0) & (lanes[None] < lanes[:, None]), tf.int32)
    return (tf.reduce_sum(copies, axis=-1) == 0) & (tokens[:, :, 0] != PAD)
