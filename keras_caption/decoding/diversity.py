"""Choosing captions in turn, each paying for the tokens that it shares with an earlier one.

It pays for the one that it is most like, so the price means the same in a beam of any width.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_caption.decoding import rules
from keras_caption.decoding.rules import IMPOSSIBLE, Captions
from keras_caption.decoding.settings import SearchSettings
from keras_caption.shapes import shape_of
from keras_caption.tokens import END, PAD

_NEAR_COPY_PRICE = 1000.0  # so high that a near copy is taken only when nothing else is left


def diverse_steps(
    ranks: tf.Tensor, tokens: tf.Tensor, size: int, settings: SearchSettings
) -> tf.Tensor:
    """`[images, states, beam_width]`: picks from `ranks` `[images, states, lanes * size]`.

    `tokens` `[images, lanes, time]` is what the lanes hold so far.
    """
    images, states, _ = shape_of(ranks)
    shared = _shared(tokens)

    def price(pick: tf.Tensor) -> tf.Tensor:
        lane, newest = pick // size, pick[:, :, None] % size
        earlier = tf.gather(tokens, lane, batch_dims=1)
        # The end counts as shared, or stopping early would be the cheapest way to differ.
        held = tf.concat([earlier, newest, tf.zeros_like(newest) + END], axis=-1)
        by_token = tf.minimum(rules.counts(held, tf.ones_like(held, tf.float32), size), 1.0)
        by_lane = tf.gather(shared, lane, batch_dims=1)
        both = by_lane[:, :, :, None] + by_token[:, :, None]
        return settings.diversity * tf.reshape(both, [images, states, -1])

    return _one_by_one(ranks, price, settings.beam_width)


def diverse_captions(pool: Captions, settings: SearchSettings) -> Captions:
    """`beam_width` of the captions, best first. The very best is always among them."""
    shared, lengths = _shared(pool.tokens), rules.lengths(pool.tokens)
    others_own = lengths[:, None] - shared  # [images, caption, other]
    differences = tf.maximum(others_own, tf.transpose(others_own, [0, 2, 1]))
    prices = settings.diversity * shared / lengths[:, None] ** settings.length_penalty
    prices += _NEAR_COPY_PRICE * tf.cast(differences < 2, tf.float32)
    picks = _one_by_one(
        pool.scores[:, None],
        lambda pick: tf.gather(prices, pick, batch_dims=1),
        settings.beam_width,
    )
    chosen = Captions(*(tf.gather(part, picks[:, 0], batch_dims=1) for part in pool))
    return rules.best(chosen, settings.beam_width)


def _shared(tokens: tf.Tensor) -> tf.Tensor:
    """`[images, lane, other]`: how many of the other's tokens occur anywhere in the lane."""
    images, lanes, length = shape_of(tokens)
    flat = tf.reshape(tokens, [images, 1, lanes * length, 1])
    occurs = tf.reduce_max(tf.cast(flat == tokens[:, :, None], tf.float32), axis=-1)
    real = tf.cast(tokens != PAD, tf.float32)[:, None]
    return tf.reduce_sum(tf.reshape(occurs, [images, lanes, lanes, length]) * real, axis=-1)


def _one_by_one(ranks: tf.Tensor, price: Callable[[tf.Tensor], tf.Tensor], count: int) -> tf.Tensor:
    """`[images, groups, count]`: different indices into `ranks` `[images, groups, candidates]`.

    `price(pick)` is what each candidate must pay once `pick` `[images, groups]` has been taken.
    """
    images, groups, candidates = shape_of(ranks)
    ranks = tf.maximum(ranks, IMPOSSIBLE)

    def take(turn: tf.Tensor, prices: tf.Tensor, picks: tf.Tensor) -> tuple[Any, ...]:
        pick = tf.math.top_k(ranks - prices, 1).indices
        taken = tf.cast(pick == tf.range(candidates), tf.float32)
        raised = tf.maximum(prices, price(pick[:, :, 0]) - 2 * IMPOSSIBLE * taken)
        picks = rules.write(picks, turn, pick[:, :, 0])
        return turn + 1, tf.ensure_shape(raised, ranks.shape), picks

    start = (tf.constant(0), tf.zeros_like(ranks), tf.zeros([images, groups, count], tf.int32))
    return tf.while_loop(lambda turn, *_: turn < count, take, start)[-1]
