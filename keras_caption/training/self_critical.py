"""Self-critical training (Rennie et al. 2017), with the other samples' mean as the baseline."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.decoding.rules import IMPOSSIBLE, forbidden_at
from keras_caption.decoding.sampling import sample
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.decoding.steps import stepper_of
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.layers.noise import Noise
from keras_caption.layers.shapes import shape_of
from keras_caption.layers.words import Words
from keras_caption.text.tokens import PAD
from keras_caption.training.teacher_forcing import Criterion, Outcome, token_losses

SAMPLES = 5
# So cold a policy draws the captions that a search hesitates between. With warmer ones, most of
# the gradient goes to stray words that no search would write, and CIDEr gains less.
POLICY = SamplingSettings(temperature=0.25, top_k=8)
_ORDERS = 4
_LENGTH_SIGMA = 6.0
_HASH_BASE = 1_000_003  # Up to trigrams the keys are exact; 4-grams wrap around in int64.


def self_critical_outcome(
    decoder: Decoder,
    features: Features,
    references: tf.Tensor,
    reward: CiderReward,
    search: SearchSettings,
    noise: Noise,
    tape: tf.GradientTape,
    static_shapes: bool,
) -> Outcome:
    """Dropout stays off, so that the gradient is that of the model which drew the samples."""
    context = decoder.read(features, None)
    with tape.stop_recording():
        settings = dataclasses.replace(search, no_repeat_ngram=0)
        state = decoder.start(context, SAMPLES, settings.max_length + 1, None)
        step = stepper_of(decoder, context).step
        samples = sample(step, state, settings, POLICY, noise).tokens
        if not static_shapes:
            longest = tf.reduce_max(tf.math.count_nonzero(samples, axis=-1, dtype=tf.int32))
            samples = samples[:, :, :longest]
        rewards = reward(samples, references)
    others = (tf.reduce_sum(rewards, axis=1, keepdims=True) - rewards) / (SAMPLES - 1)
    criterion = policy_criterion(decoder.words, settings.max_length)
    losses = token_losses(
        decoder, context, samples, static_shapes=static_shapes, criterion=criterion
    )
    loss = tf.reduce_sum((rewards - others) * tf.reduce_sum(losses.cross_entropy, axis=0), axis=1)
    # An empty row has no references, so its rewards and its loss are 0.
    drawn = SAMPLES * tf.reduce_sum(tf.cast(tf.reduce_any(references != PAD, [1, 2]), tf.float32))
    reports = {"loss": (tf.reduce_sum(loss), drawn), "reward": (tf.reduce_sum(rewards), drawn)}
    return Outcome(loss, reports)


def policy_criterion(words: Words, max_length: int) -> Criterion:
    """Minus the log-probability of a token among those that the sampler could have drawn.

    Under a softmax over all tokens, the model would lower the loss by moving its mass to those
    that are never drawn, such as the unknown token, and so come apart.
    """

    def criterion(outputs: tf.Tensor, drawn: tf.Tensor, times: tf.Tensor) -> tuple[Any, Any]:
        ranks = tf.stop_gradient(words.logits(outputs)) + forbidden_at(
            times, words.size, max_length
        )
        # The drawn token comes first, also where rounding would now leave it out.
        ranks = tf.where(tf.range(words.size) == drawn[:, None], -IMPOSSIBLE, ranks)
        ranks, choices = tf.math.top_k(ranks, min(POLICY.top_k, words.size))
        logits = words.logits_of(outputs, choices) / POLICY.temperature
        loss = -tf.nn.log_softmax(tf.where(ranks > IMPOSSIBLE / 2, logits, IMPOSSIBLE))[:, 0]
        return loss, tf.zeros_like(loss)

    return criterion


class CiderReward:
    """CIDEr-D over token ids, inside the graph.

    Word weights come from the batches `[images, lanes, time]` that it is made with. The end token
    counts as a word, so a caption that stops mid-phrase loses its last n-grams.
    """

    def __init__(self, batches: Iterable[tf.Tensor]):
        seen, images = [], 0
        for tokens in batches:
            keys = np.concatenate([key.numpy() for key in _ngram_keys(tokens)], axis=-1)
            rows = [np.unique(row) for row in keys if row.any()]
            seen += rows
            images += len(rows)
        keys, counts = np.unique(np.concatenate(seen), return_counts=True)
        # An n-gram of one image weighs the same as one never seen, so it needs no entry.
        keys, counts = np.append(keys[counts > 1], np.iinfo(np.int64).max), counts[counts > 1]
        self._rarest = float(np.log(images))
        self._keys = tf.constant(keys)
        self._weights = tf.constant(self._rarest - np.log(np.append(counts, 1)), tf.float32)

    def __call__(self, samples: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        """`[images, samples, time]` against `[images, references, time]`: `[images, samples]`."""
        similarity = tf.add_n(
            [
                self._similarity(*keys)
                for keys in zip(_ngram_keys(samples), _ngram_keys(references), strict=True)
            ]
        )
        sample_lengths, reference_lengths = (
            tf.reduce_sum(tf.cast(tokens != PAD, tf.float32), axis=-1)
            for tokens in (samples, references)
        )
        gap = sample_lengths[:, :, None] - reference_lengths[:, None]
        similarity *= tf.exp(-tf.square(gap) / (2 * _LENGTH_SIGMA**2))
        count = tf.reduce_sum(tf.sign(reference_lengths), axis=1, keepdims=True)
        return 10 / _ORDERS * tf.math.divide_no_nan(tf.reduce_sum(similarity, axis=-1), count)

    def _similarity(self, samples: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        """The clipped cosine of tf-idf vectors for one order: `[images, samples, references]`."""
        own_count, weight, norm = self._vectors(samples)
        _, _, reference_norm = self._vectors(references)
        shared = samples[:, :, None, :, None] == references[:, None, :, None, :]
        reference_count = tf.reduce_sum(tf.cast(shared, tf.float32), axis=-1)
        # The sum runs over positions, so an n-gram that occurs c times is weighted by 1 / c.
        own_count, weight = own_count[:, :, None], weight[:, :, None]
        products = tf.minimum(own_count, reference_count) * reference_count * weight / own_count
        norms = norm[:, :, None] * reference_norm[:, None]
        return tf.math.divide_no_nan(tf.reduce_sum(products, axis=-1), norms)

    def _vectors(self, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Per position, its n-gram's count and squared weight; per caption, the vector's norm."""
        count = tf.reduce_sum(tf.cast(keys[..., None] == keys[..., None, :], tf.float32), axis=-1)
        place = tf.searchsorted(self._keys[None], tf.reshape(keys, [1, -1]))
        place = tf.reshape(place, shape_of(keys))
        known = tf.gather(self._keys, place) == keys
        weight = tf.where(known, tf.gather(self._weights, place), self._rarest)
        weight = tf.where(keys != 0, tf.square(weight), 0.0)
        return count, weight, tf.sqrt(tf.reduce_sum(count * weight, axis=-1))


def _ngram_keys(tokens: tf.Tensor) -> list[tf.Tensor]:
    """For each order, a number for the n-gram that starts at each position, or 0 for none."""
    key = shifted = tf.cast(tokens, tf.int64)
    keys = [key]
    for _ in range(_ORDERS - 1):
        shifted = tf.pad(shifted[:, :, 1:], [[0, 0], [0, 0], [0, 1]])
        key = (key * _HASH_BASE + shifted) * tf.cast(shifted != PAD, tf.int64)
        keys.append(key)
    return keys
