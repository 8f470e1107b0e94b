"""Solving for new words' embedding rows: Learning like a Child (Mao et al. 2015).

A new word's logit is `u . (x - x_0) + b`. `x_0` is the decoder's mean output over the base
training data, and `b` is fixed at the old words' mean centred bias. Only the rows `u` move.

Two things go past the paper. A row starts from the words that the model says in its place, so it
is a sensible input from the start. And the model's memory of base outputs supplies the
counter-examples that a few photos of one thing lack.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_caption.layers.decoder import Decoder
from keras_caption.tokens import END
from keras_caption.training.memory import outputs_of

_ROUNDS = 2
_STEPS = 60
_STEP_SIZE = 0.03
_MOMENTUM = 0.8
_CHUNK = 2048
_OWN_PLACE = 0.05  # A known word this likely was in its place, which is no counter-example.
_MEMORY_SHARE = 50  # The learned words' places take at most one in this many memory slots.


@dataclass(frozen=True)
class Method:
    """Chosen on Flickr8k's dev split. `pipelines/novel_concepts.py` switches parts off."""

    fix_baseline: bool = True
    counter_weight: float = 3.0  # of all the memory, against all the lesson's tokens
    anchor: float = 1.0  # how firmly a row is held to its start


@dataclass(frozen=True)
class _Places:
    """Places in captions, as a softmax over the new words and "any old word" sees them."""

    outputs: np.ndarray  # [places, width]
    old: np.ndarray  # [places], the log-sum-exp of the old words' logits
    targets: np.ndarray  # [places, new words], all 0 where an old word is right
    weights: np.ndarray  # [places]


def fit_rows(
    decoder: Decoder,
    batches: Sequence[tuple[tf.Tensor, np.ndarray]],
    ids: np.ndarray,
    old_size: int,
    method: Method,
) -> None:
    """Sets the rows and biases of `ids`. Those below `old_size` are known words, learned anew.

    A row is also the word's input, and so changes the outputs after the word. This alternates
    between computing the outputs and solving for the rows, which is then a convex problem.
    """
    words = decoder.words
    kernel, bias = words.kernel.numpy(), words.bias.numpy()
    others = np.setdiff1d(np.arange(old_size), ids)
    centre = words.mean_output.numpy() * method.fix_baseline
    baseline = np.mean(bias[others] + kernel[others] @ centre)
    memory = words.memory.numpy().astype(np.float32)

    def old_mass(outputs: np.ndarray) -> np.ndarray:
        chunks = np.array_split(outputs, -(-len(outputs) // _CHUNK))
        rows, biases = kernel[others].T, bias[others]
        return np.concatenate([_log_sum_exp(chunk @ rows + biases) for chunk in chunks])

    def read_lesson() -> tuple[np.ndarray, np.ndarray]:
        seen = [outputs_of(decoder, features, tf.constant(tokens)) for features, tokens in batches]
        outputs, targets = (np.concatenate(part) for part in zip(*seen, strict=True))
        return outputs, (targets[:, None] == ids).astype(np.float32)

    memory_mass, known = old_mass(memory), ids[ids < old_size]
    odds = np.exp(memory @ kernel[known].T + bias[known] - memory_mass[:, None]).sum(axis=1)
    counter_examples = (odds < _OWN_PLACE).astype(np.float32)

    _set_rows(words.embedding, ids, 0.0)
    outputs, targets = read_lesson()
    stand_ins = _stand_ins(outputs, targets, kernel, bias, others[others > END])
    _set_rows(words.embedding, ids, stand_ins @ words.embedding.numpy())
    start = np.column_stack([stand_ins @ kernel, np.full(len(ids), baseline)])
    solution = start
    for _ in range(_ROUNDS):
        outputs, targets = read_lesson()
        counter_weight = method.counter_weight * len(outputs) / len(memory)
        places = _Places(
            np.concatenate([outputs, memory]) - centre,
            np.concatenate([old_mass(outputs), memory_mass]),
            np.concatenate([targets, np.zeros((len(memory), len(ids)), np.float32)]),
            np.concatenate([np.ones(len(outputs)), counter_weight * counter_examples]),
        )
        solution = _solve(places, start, solution, method)
        _set_rows(words.kernel, ids, solution[:, :-1])
    # The centring is folded into the new biases, so the old logits are not even rounded anew.
    _set_rows(words.bias, ids, solution[:, -1] - solution[:, :-1] @ centre)
    _remember(words.memory, outputs[targets.any(axis=1)], seed=int(ids[0]))


def _stand_ins(
    outputs: np.ndarray, targets: np.ndarray, kernel: np.ndarray, bias: np.ndarray, old: np.ndarray
) -> np.ndarray:
    """`[new words, vocabulary]`: how the model spreads its guesses where each new word belongs."""
    used = targets.any(axis=1)
    logits = outputs[used] @ kernel[old].T + bias[old]
    shares = np.zeros((targets.shape[1], len(bias)), np.float32)
    shares[:, old] = targets[used].T @ np.exp(logits - _log_sum_exp(logits)[:, None])
    return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)


def _solve(places: _Places, anchor: np.ndarray, start: np.ndarray, method: Method) -> np.ndarray:
    """Minimises the cross-entropy over `[new words, width + 1]`: the rows, then the biases.

    Each word's step has a set length, which shrinks to zero, so no rate depends on the data.
    """
    inputs = np.column_stack([places.outputs, np.ones(len(places.outputs))]).astype(np.float32)
    weights = places.weights.astype(np.float32)[:, None]
    solution, velocity = start.astype(np.float32), np.zeros(start.shape, np.float32)
    size = np.linalg.norm(anchor[:, :-1], axis=1).mean()
    for step in range(_STEPS):
        logits = np.column_stack([places.old, inputs @ solution.T])
        probabilities = np.exp(logits - _log_sum_exp(logits)[:, None])[:, 1:]
        gradient = (weights * (probabilities - places.targets)).T @ inputs
        gradient += method.anchor * (solution - anchor) / size**2
        gradient[:, -1] *= not method.fix_baseline
        gradient /= np.linalg.norm(gradient, axis=1, keepdims=True) + 1e-12
        velocity = _MOMENTUM * velocity + gradient
        solution -= _STEP_SIZE * size * (1 - step / _STEPS) * velocity
    return solution


def _remember(memory: tf.Variable, outputs: np.ndarray, seed: int) -> None:
    """These words' places become counter-examples for the words learned after them."""
    random = np.random.default_rng(seed)
    kept = random.permutation(outputs)[: memory.shape[0] // _MEMORY_SHARE]
    _set_rows(memory, random.choice(memory.shape[0], len(kept), replace=False), kept)


def _set_rows(variable: tf.Variable, rows: np.ndarray, values: np.ndarray | float) -> None:
    table = variable.numpy()
    table[rows] = values
    variable.assign(table)


def _log_sum_exp(logits: np.ndarray) -> np.ndarray:
    highest = logits.max(axis=1)
    return highest + np.log(np.exp(logits - highest[:, None]).sum(axis=1))
