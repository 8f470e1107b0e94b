"""The loss of given captions, with or without scheduled sampling."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding.forced import inputs_and_targets
from keras_caption.layers.decoder import Context, Decoder, Extras, Feed
from keras_caption.layers.noise import Noise, dropout
from keras_caption.layers.shapes import flatten
from keras_caption.text.tokens import END, PAD

# Outputs `[tokens, width]`, their targets and their times, to each token's two losses.
Criterion = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


class TokenLosses(NamedTuple):
    """Each `[time, images, lanes]`, and 0 at padding."""

    cross_entropy: tf.Tensor
    smoothing: tf.Tensor  # what label smoothing of 1 would add
    mask: tf.Tensor
    extras: Extras


class Outcome(NamedTuple):
    loss: tf.Tensor  # [images], summed over captions and tokens
    reports: dict[str, tuple[tf.Tensor, tf.Tensor]]  # name to (sum, count)
    caption_losses: tuple[tf.Tensor, ...] = ()  # (the sum of captions' mean losses, their number)


def token_losses(
    decoder: Decoder,
    context: Context,
    tokens: tf.Tensor,
    noise: Noise | None = None,
    truth_rate: tf.Tensor | None = None,
    static_shapes: bool = False,
    criterion: Criterion | None = None,
) -> TokenLosses:
    """`static_shapes`, for XLA, also projects the padding instead of picking the real tokens."""
    inputs, targets = inputs_and_targets(tokens)
    embedded = dropout(decoder.embed(inputs), decoder.sizes.dropout / 2, noise)
    feed = None
    if truth_rate is not None and noise is not None:
        feed = _sampling_feed(decoder, targets, truth_rate, noise, static_shapes)
    skippable = None if static_shapes else targets != PAD
    hidden, extras = decoder.unroll(embedded, context, noise, feed, skippable)
    mask = tf.cast(targets != PAD, tf.float32)
    times = tf.broadcast_to(tf.range(tf.shape(targets)[0])[:, None, None], tf.shape(targets))
    flat_targets = tf.reshape(targets, [-1])
    rows = [flatten(hidden), flat_targets, tf.reshape(times, [-1])]

    def score(hidden: tf.Tensor, targets: tf.Tensor, times: tf.Tensor) -> tuple[tf.Tensor, ...]:
        outputs = decoder.readout(hidden, noise)
        if criterion is None:
            return decoder.cross_entropy(outputs, targets)
        return criterion(outputs, targets, times)

    if static_shapes:
        parts = score(*rows)
    else:
        real = tf.cast(tf.where(flat_targets != PAD), tf.int32)
        picked = score(*(tf.gather_nd(values, real) for values in rows))
        parts = tuple(tf.scatter_nd(real, part, tf.shape(flat_targets)) for part in picked)
    cross_entropy, smoothing = (tf.reshape(part, tf.shape(mask)) * mask for part in parts)
    return TokenLosses(cross_entropy, smoothing, mask, extras)


def likelihood_outcome(
    decoder: Decoder, losses: TokenLosses, label_smoothing: float, training: bool
) -> Outcome:
    cross_entropy, smoothing, mask, extras = losses
    terms = decoder.loss_terms(extras, cross_entropy, mask) if training else {}
    per_caption = tf.reduce_sum(cross_entropy + label_smoothing * smoothing, axis=0)
    loss = tf.reduce_sum(tf.add_n([per_caption, *terms.values()]), axis=1)
    count, lengths = tf.reduce_sum(mask), tf.reduce_sum(mask, axis=0)
    means = tf.math.divide_no_nan(tf.reduce_sum(cross_entropy, axis=0), lengths)
    sums = {"loss": loss, "cross_entropy": cross_entropy, **terms}
    reports = {name: (tf.reduce_sum(values), count) for name, values in sums.items()}
    return Outcome(loss, reports, (tf.reduce_sum(means), tf.reduce_sum(tf.sign(lengths))))


def _sampling_feed(
    decoder: Decoder, targets: tf.Tensor, truth_rate: tf.Tensor, noise: Noise, static_shapes: bool
) -> Feed:
    is_word = (np.arange(decoder.sizes.vocabulary) > END).astype(np.float32)
    # Its draws must not shift the others': at a rate of 1, this equals teacher forcing exactly.
    noise = noise.apart()

    def own_words(hidden: tf.Tensor, noise: Noise) -> tf.Tensor:
        logits = tf.stop_gradient(decoder.project(tf.stop_gradient(hidden)))
        words = noise.choose(tf.nn.softmax(logits + 1e9 * (is_word - 1)))
        return dropout(decoder.embed(words), decoder.sizes.dropout / 2, noise)

    def feed(time: tf.Tensor, true_word: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        now = noise.at(time)
        samples = now.uniform(tf.shape(hidden)[:2]) >= truth_rate
        if static_shapes:
            return tf.where(samples[..., None], own_words(hidden, now), true_word)
        lanes = tf.where(samples & (targets[time] != PAD))
        own = own_words(tf.gather_nd(hidden, lanes), now)
        return tf.tensor_scatter_nd_update(true_word, lanes, own)

    return feed
