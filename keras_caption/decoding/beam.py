"""The one beam search: batched, inside the graph, with fixed shapes.

With diversity, captions are chosen in turn, and each pays for the tokens that it shares with the
earlier one that it is most like. So the price means the same in a beam of any width.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding import rules
from keras_caption.decoding.rules import IMPOSSIBLE, LOWEST_LOG_PROBABILITY, Beam, Step
from keras_caption.decoding.settings import SearchSettings
from keras_caption.layers.shapes import shape_of
from keras_caption.text.tokens import END, PAD, START

_KEEP_FINISHED = -IMPOSSIBLE / 4

_NEAR_COPY_PRICE = 1000.0  # so high that a near copy is taken only when nothing else is left


class _Beams(NamedTuple):
    time: tf.Tensor
    tokens: tf.Tensor  # [images, lanes, max_length + 1]
    last: tf.Tensor  # [images, lanes]
    totals: tf.Tensor  # [images, lanes], summed log-probabilities
    finished: tf.Tensor  # [images, lanes]
    state: Any
    ended: Beam | tuple[()]  # the best so far, if every length is tried


def beam_search(
    step: Step,
    state: Any,
    automaton: np.ndarray,
    settings: SearchSettings,
    try_every_length: bool = False,
) -> Beam:
    """The `beam_width` best captions that the automaton accepts.

    A finished caption keeps its lane, so the beam narrows as captions end, and width 1 is greedy.
    One that reaches `max_length` is ended there. Each state of the automaton has its own beam,
    so `state` needs `states * beam_width` lanes; without required words there is one state.

    Args:
        try_every_length: Finished captions are set aside, and the lanes carry on. That suits an
            automaton that accepts only an ending, where the first to finish would be the shortest.
    """
    states, size = automaton.shape
    width = settings.beam_width
    images, lanes = shape_of(tf.nest.flatten(state)[0])[:2]
    only_padding = np.where(np.arange(size) == PAD, 0, IMPOSSIBLE).astype(np.float32)
    no_end = np.where(np.arange(size) == END, IMPOSSIBLE, 0).astype(np.float32)

    def accepted(tokens: tf.Tensor, totals: tf.Tensor) -> Beam:
        return rules.scored(tokens[:, -width:], totals[:, -width:], settings.length_penalty)

    def unfinished(beams: _Beams) -> tf.Tensor:
        waiting = tf.cast(~beams.finished[:, -width:], tf.int32)
        return (beams.time <= settings.max_length) & (tf.reduce_max(waiting) > 0)

    def advance(beams: _Beams) -> tuple[_Beams]:
        log_probabilities, state, extras = step(beams.last, beams.state)
        additions = tf.maximum(log_probabilities, LOWEST_LOG_PROBABILITY)
        additions += rules.forbidden(beams.tokens, beams.time, size, settings, extras)
        additions = tf.where(beams.finished[:, :, None], only_padding, additions)
        ended = beams.ended
        if ended:
            closed = rules.write(beams.tokens, beams.time, tf.zeros_like(beams.last) + END)
            now = accepted(closed, beams.totals + additions[:, :, END])
            ended, additions = rules.best(rules.pooled([ended, now]), width), additions + no_end
        bonus = _KEEP_FINISHED * tf.cast(beams.finished, tf.float32)
        ranks = additions + (beams.totals + bonus)[:, :, None]
        best_ranks, picks = _best_per_state(ranks, beams.tokens, automaton, settings)
        parents, chosen = picks // size, picks % size

        def of_parents(values: tf.Tensor) -> tf.Tensor:
            return values if lanes == 1 else tf.gather(values, parents, batch_dims=1)

        alive = best_ranks > IMPOSSIBLE / 2
        kept = of_parents(bonus) > 0
        totals = tf.where(alive, tf.where(kept, of_parents(beams.totals), best_ranks), IMPOSSIBLE)
        tokens = rules.write(of_parents(beams.tokens), beams.time, chosen)
        finished = alive & (kept | (chosen == END))
        state = tf.nest.map_structure(of_parents, state)
        after = _Beams(beams.time + 1, tokens, chosen, totals, finished, state, ended)
        return (tf.nest.map_structure(lambda a, b: tf.ensure_shape(a, b.shape), after, beams),)

    # Only the first lane is alive at the start, or every beam would find the same caption.
    first_totals = np.where(np.arange(lanes) == 0, 0, IMPOSSIBLE).astype(np.float32)
    blank = tf.zeros([images, lanes, settings.max_length + 1], tf.int32)
    start = _Beams(
        time=tf.constant(0),
        tokens=blank,
        last=tf.fill([images, lanes], START),
        totals=tf.tile(first_totals[None], [images, 1]),
        finished=tf.zeros([images, lanes], tf.bool),
        state=state,
        ended=accepted(blank, tf.fill([images, lanes], IMPOSSIBLE)) if try_every_length else (),
    )
    (end,) = tf.while_loop(unfinished, advance, (start,))
    return end.ended or rules.best(accepted(end.tokens, end.totals), width)


def _best_per_state(
    ranks: tf.Tensor, tokens: tf.Tensor, automaton: np.ndarray, settings: SearchSettings
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each state, the best (lane, token) pairs that lead into it, as flat indices."""
    images, lanes, size = shape_of(ranks)
    states, width = len(automaton), settings.beam_width
    ranks = tf.reshape(ranks, [images, 1, lanes * size])
    if states > 1:
        targets = np.repeat(automaton, width, axis=0)
        targets[:-width, END] = -1  # A caption may not end before it has every required word.
        leads_there = tf.reshape(targets, [1, -1]) == tf.range(states)[:, None]
        ranks = tf.where(leads_there, ranks, IMPOSSIBLE)
    if settings.diversity:
        picks = _diverse_steps(ranks, tokens, size, settings)
        values = tf.gather(ranks, picks, batch_dims=2)
    else:
        values, picks = tf.math.top_k(ranks, width)
    return tf.reshape(values, [images, lanes]), tf.reshape(picks, [images, lanes])


def _diverse_steps(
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


def diverse_captions(pool: Beam, settings: SearchSettings) -> Beam:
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
    chosen = Beam(*(tf.gather(part, picks[:, 0], batch_dims=1) for part in pool))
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
