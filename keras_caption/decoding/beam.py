"""The one beam search: batched, inside the graph, with fixed shapes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding import rules
from keras_caption.decoding.diversity import diverse_steps
from keras_caption.decoding.rules import IMPOSSIBLE, LOWEST_LOG_PROBABILITY, Captions, Step
from keras_caption.decoding.settings import SearchSettings
from keras_caption.shapes import shape_of
from keras_caption.tokens import END, PAD, START

_KEEP_FINISHED = -IMPOSSIBLE / 4


class _Beams(NamedTuple):
    time: tf.Tensor
    tokens: tf.Tensor  # [images, lanes, max_length + 1]
    last: tf.Tensor  # [images, lanes]
    totals: tf.Tensor  # [images, lanes], summed log-probabilities
    finished: tf.Tensor  # [images, lanes]
    state: Any
    ended: Captions | tuple[()]  # the best so far, if every length is tried


def beam_search(
    step: Step,
    state: Any,
    automaton: np.ndarray,
    settings: SearchSettings,
    try_every_length: bool = False,
) -> Captions:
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

    def accepted(tokens: tf.Tensor, totals: tf.Tensor) -> Captions:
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
            return tf.gather(values, parents, batch_dims=1)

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
        picks = diverse_steps(ranks, tokens, size, settings)
        values = tf.gather(ranks, picks, batch_dims=2)
    else:
        values, picks = tf.math.top_k(ranks, width)
    return tf.reshape(values, [images, lanes]), tf.reshape(picks, [images, lanes])
