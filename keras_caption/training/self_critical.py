"""Self-critical training (Rennie et al. 2017), with the other samples' mean as the baseline."""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from keras_caption.decoding.rules import IMPOSSIBLE, forbidden_at
from keras_caption.decoding.sampling import sample
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.decoding.steps import stepper_of
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.layers.words import Words
from keras_caption.noise import Noise
from keras_caption.tokens import PAD
from keras_caption.training.reward import CiderReward
from keras_caption.training.teacher_forcing import Criterion, Outcome, token_losses

SAMPLES = 5
# So cold a policy draws the captions that a search hesitates between. With warmer ones, most of
# the gradient goes to stray words that no search would write, and CIDEr gains less.
POLICY = SamplingSettings(temperature=0.25, top_k=8)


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
