"""Drawing captions at random, on the same step function as the search."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from keras_caption.decoding import rules
from keras_caption.decoding.rules import IMPOSSIBLE, LOWEST_LOG_PROBABILITY, Beam, Step
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.layers.noise import Noise
from keras_caption.layers.shapes import shape_of
from keras_caption.text.tokens import END, PAD, START


def sample(
    step: Step, state: Any, settings: SearchSettings, sampling: SamplingSettings, noise: Noise
) -> Beam:
    """One caption per lane, in the order drawn, scored as the search would score it."""
    images, lanes = shape_of(tf.nest.flatten(state)[0])[:2]

    def unfinished(time: tf.Tensor, last: tf.Tensor, *_: Any) -> tf.Tensor:
        return (time <= settings.max_length) & tf.reduce_any((last != END) & (last != PAD))

    def advance(
        time: tf.Tensor, last: tf.Tensor, tokens: tf.Tensor, totals: tf.Tensor, state: Any
    ) -> tuple[Any, ...]:
        log_probabilities, state, extras = step(last, state)
        log_probabilities = tf.maximum(log_probabilities, LOWEST_LOG_PROBABILITY)
        size = log_probabilities.shape[-1]
        logits = log_probabilities + rules.forbidden(tokens, time, size, settings, extras)
        drawn = _draw(logits, sampling, noise.at(time))
        running = (last != END) & (last != PAD)
        chosen = tf.ensure_shape(tf.where(running, drawn, PAD), last.shape)
        gained = tf.where(running, tf.gather(log_probabilities, chosen, batch_dims=2), 0.0)
        return time + 1, chosen, rules.write(tokens, time, chosen), totals + gained, state

    start = (
        tf.constant(0),
        tf.fill([images, lanes], START),
        tf.zeros([images, lanes, settings.max_length + 1], tf.int32),
        tf.zeros([images, lanes]),
        state,
    )
    _, _, tokens, totals, _ = tf.while_loop(unfinished, advance, start)
    return rules.scored(tokens, totals, settings.length_penalty)


def _draw(logits: tf.Tensor, sampling: SamplingSettings, noise: Noise) -> tf.Tensor:
    """Temperature, then the `top_k` likeliest, then the fewest whose share reaches `top_p`."""
    size, tokens = logits.shape[-1], None
    if sampling.top_k or sampling.top_p < 1:
        logits, tokens = tf.math.top_k(logits, min(sampling.top_k or size, size))
    tempered = (logits - tf.reduce_max(logits, axis=-1, keepdims=True)) / sampling.temperature
    shares = tf.where(logits > IMPOSSIBLE / 2, tf.exp(tempered), 0.0)
    if sampling.top_p < 1:
        enough = sampling.top_p * tf.reduce_sum(shares, axis=-1, keepdims=True)
        shares = tf.where(tf.cumsum(shares, axis=-1, exclusive=True) < enough, shares, 0.0)
    chosen = noise.choose(shares)
    return chosen if tokens is None else tf.gather(tokens, chosen, batch_dims=2)
