"""Walking a decoder along given captions, with the fixed shapes that exports need."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from keras_caption.decoding.rules import LOWEST_LOG_PROBABILITY, Step
from keras_caption.layers.linear import shape_of
from keras_caption.tokens import PAD, START


def log_probability(step: Step, state: Any, tokens: tf.Tensor) -> tf.Tensor:
    """`[images, lanes]`: of each caption in `tokens` `[images, lanes, time]`, with its end."""

    def add(totals: tf.Tensor, time: tf.Tensor, targets: tf.Tensor, outputs: Any) -> tf.Tensor:
        picked = tf.gather(outputs[0], targets[:, :, None], batch_dims=2)[:, :, 0]
        return totals + tf.where(targets != PAD, tf.maximum(picked, LOWEST_LOG_PROBABILITY), 0.0)

    return _follow(step, state, tokens, add, tf.zeros(shape_of(tokens)[:2]))


def attention(step: Step, state: Any, tokens: tf.Tensor, locations: int) -> tf.Tensor:
    """`[images, lanes, time, locations]`: where the decoder looks for each token; 0 at padding."""

    def add(maps: tf.Tensor, time: tf.Tensor, targets: tf.Tensor, outputs: Any) -> tf.Tensor:
        now = tf.cast((tf.range(tokens.shape[2]) == time) & (tokens != PAD), tf.float32)
        return maps + now[..., None] * outputs[2]["attention"][:, :, None]

    return _follow(step, state, tokens, add, tf.zeros([*shape_of(tokens), locations]))


def _follow(step: Step, state: Any, tokens: tf.Tensor, add: Any, empty: tf.Tensor) -> tf.Tensor:
    longest = tf.reduce_max(tf.reduce_sum(tf.cast(tokens != PAD, tf.int32), axis=-1))

    def advance(time: tf.Tensor, last: tf.Tensor, state: Any, result: tf.Tensor) -> tuple[Any, ...]:
        outputs = step(last, state)
        targets = tf.gather(tokens, time, axis=2)
        return time + 1, targets, outputs[1], add(result, time, targets, outputs)

    start = (tf.constant(0), tf.fill(shape_of(tokens)[:2], START), state, empty)
    return tf.while_loop(lambda time, *_: time < longest, advance, start)[-1]
