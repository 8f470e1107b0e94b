"""Making a decoder write given captions: what it says of them, and where it looks."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from keras_caption.decoding.rules import LOWEST_LOG_PROBABILITY, Step
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.layers.shapes import shape_of
from keras_caption.text.tokens import PAD, START


def inputs_and_targets(tokens: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`[images, lanes, time]` to two `[time, images, lanes]`, the inputs one word behind."""
    targets = tf.transpose(tokens, [2, 0, 1])
    return tf.pad(targets[:-1], [[1, 0], [0, 0], [0, 0]], constant_values=START), targets


def outputs_of(
    decoder: Decoder, features: Features, tokens: tf.Tensor, embedding: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """At each real token, what the decoder projects `[tokens, width]`, and the target."""
    inputs, targets = inputs_and_targets(decoder.in_own_order(tokens))
    embedded = (
        decoder.embed(inputs) if embedding is None else decoder.words.embed(inputs, embedding)
    )
    context = decoder.read(features, None)
    hidden, _ = decoder.unroll(embedded, context, None, real=targets != PAD)
    real = tf.where(targets != PAD)
    return decoder.readout(tf.gather_nd(hidden, real), None), tf.gather_nd(targets, real)


def log_probability(step: Step, state: Any, tokens: tf.Tensor) -> tf.Tensor:
    """`[images, lanes]`: of each caption in `tokens` `[images, lanes, time]`, with its end."""

    def add(totals: tf.Tensor, time: tf.Tensor, targets: tf.Tensor, outputs: Any) -> tf.Tensor:
        picked = tf.gather(outputs[0], targets[:, :, None], batch_dims=2)[:, :, 0]
        return totals + tf.where(targets != PAD, tf.maximum(picked, LOWEST_LOG_PROBABILITY), 0.0)

    return _walk(step, state, tokens, add, tf.zeros(shape_of(tokens)[:2]))


def attention(step: Step, state: Any, tokens: tf.Tensor, locations: int) -> tf.Tensor:
    """`[images, lanes, time, locations]`: where the decoder looks for each token; 0 at padding."""

    def add(maps: tf.Tensor, time: tf.Tensor, targets: tf.Tensor, outputs: Any) -> tf.Tensor:
        now = tf.cast((tf.range(tokens.shape[2]) == time) & (tokens != PAD), tf.float32)
        return maps + now[..., None] * outputs[2]["attention"][:, :, None]

    return _walk(step, state, tokens, add, tf.zeros([*shape_of(tokens), locations]))


def _walk(step: Step, state: Any, tokens: tf.Tensor, add: Any, empty: tf.Tensor) -> tf.Tensor:
    """Step by step, with the fixed shapes that exports need."""
    longest = tf.reduce_max(tf.reduce_sum(tf.cast(tokens != PAD, tf.int32), axis=-1))

    def advance(time: tf.Tensor, last: tf.Tensor, state: Any, result: tf.Tensor) -> tuple[Any, ...]:
        outputs = step(last, state)
        targets = tf.gather(tokens, time, axis=2)
        return time + 1, targets, outputs[1], add(result, time, targets, outputs)

    start = (tf.constant(0), tf.fill(shape_of(tokens)[:2], START), state, empty)
    return tf.while_loop(lambda time, *_: time < longest, advance, start)[-1]
