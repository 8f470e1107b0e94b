"""Training new words' embedding rows: Learning like a Child (Mao et al. 2015).

A new word's logit is `u . (x - x_0) + b`. `x_0` is the decoder's mean output over the base
training data, and `b` is fixed at the old words' mean centred bias. Only the rows `u` move.
Unlike in the paper, a row starts from the words that the model says in its place.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_caption.decoding.forced import outputs_of
from keras_caption.decoding.generator import Generator
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.text.tokens import END, MAX_CAPTION_TOKENS

Batches = Sequence[tuple[Features, np.ndarray]]  # with tokens [rows, lanes, time]

# Chosen on Flickr8k's dev split.
_STEPS = 50
_RATE = 0.3  # Adam's, in units of the starting rows' typical entry
_ANCHOR = 1.0  # how firmly a row is held to its start, against the whole lesson's loss

_PHOTOS_AT_ONCE = 10
_LANES = 8


def fit_rows(
    decoder: Decoder,
    batches: Batches,
    ids: np.ndarray,
    old_size: int,
    untrained: Sequence[int],
    fix_baseline: bool,
) -> np.ndarray:
    """Sets the rows and biases of `ids`. Those below `old_size` are known words, learned anew.

    No row starts from an `untrained` word's.
    Returns `[ids, vocabulary]`: how the model spread its guesses where each word belongs.
    """
    words = decoder.words
    others = np.setdiff1d(np.arange(old_size), ids)
    centre = words.mean_output.numpy() * fix_baseline
    baseline = np.mean(words.logits(tf.constant(centre[None]))[0].numpy()[others])
    shares = _stand_ins(
        decoder, batches, ids, np.setdiff1d(others[others > END], np.array(untrained, np.int32))
    )
    start = shares @ words.kernel.numpy()
    rows = keras.Variable(start)
    inputs = rows if words.tied else keras.Variable(shares @ words.embedding.numpy())
    biases = keras.Variable(np.full(len(ids), baseline, np.float32))
    variables = [rows] + [inputs] * (not words.tied) + [biases] * (not fix_baseline)
    entry = float(np.sqrt(np.mean(np.square(words.kernel.numpy()[others]))))
    steps = max(_STEPS, 2 * len(batches))
    rate = keras.optimizers.schedules.PolynomialDecay(_RATE * entry, steps, 0.0)
    optimizer = keras.optimizers.Adam(rate)
    optimizer.build(variables)

    def tables() -> list[tf.Tensor]:
        # The centring is folded into the new biases, so the old logits are not even rounded anew.
        parts = (inputs, rows, biases - tf.linalg.matvec(rows, centre))
        olds = (words.embedding, words.kernel, words.bias)
        pairs = zip(olds, parts, strict=True)
        return [tf.tensor_scatter_nd_update(old, ids[:, None], new) for old, new in pairs]

    def step(packed: tf.Tensor, tokens: tf.Tensor) -> None:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([variable.value for variable in variables])
            embedding, kernel, bias = tables()
            outputs, targets = outputs_of(decoder, Features.unpack(packed), tokens, embedding)
            logits = tf.matmul(outputs, kernel, transpose_b=True) + bias
            loss = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits))
            drift = tf.reduce_sum(tf.reduce_mean(tf.square((rows - start) / entry), axis=1))
            loss += _ANCHOR * drift / len(batches)
        optimizer.apply(tape.gradient(loss, variables), variables)

    traced = tf.function(step, autograph=False).get_concrete_function(*_specs(batches))
    for features, tokens in itertools.islice(itertools.cycle(batches), steps):
        traced(features.pack(), tf.constant(tokens))
    for variable, table in zip((words.embedding, words.kernel, words.bias), tables(), strict=True):
        variable.assign(table)
    return shares


def derive_plurals(
    decoder: Decoder, pairs: Sequence[tuple[int, int]], known: Mapping[int, int]
) -> None:
    """In each pair, the plural's row differs from the singular's as those of `known` do."""
    for variable in (decoder.words.embedding, decoder.words.bias) if pairs else ():
        table = variable.numpy()
        shift = np.mean(table[list(known.values())] - table[list(known)], axis=0)
        for singular, plural in pairs:
            table[plural] = table[singular] + shift
        variable.assign(table)


def batches_of(
    student: Generator, features: np.ndarray, scenes: Sequence[Sequence[str]]
) -> Batches:
    flat = student.vocabulary.encode([text for texts in scenes for text in texts]).to_list()
    remaining = (ids and [*ids[:MAX_CAPTION_TOKENS], END] for ids in flat)
    rows = []
    for photo, texts in enumerate(scenes):
        own = [next(remaining) for _ in texts]
        rows += [(photo, own[start : start + _LANES]) for start in range(0, len(own), _LANES)]
    random.Random(0).shuffle(rows)
    lanes = max(len(own) for _, own in rows)
    batches = []
    for start in range(0, len(rows), _PHOTOS_AT_ONCE):
        photos, captions = zip(*rows[start : start + _PHOTOS_AT_ONCE], strict=True)
        length = max(1, *(len(ids) for own in captions for ids in own))
        tokens = np.zeros((len(photos), lanes, length), np.int32)
        for row, own in zip(tokens, captions, strict=True):
            for lane, ids in zip(row, own, strict=False):
                lane[: len(ids)] = ids
        batches.append((student.standardize(features[list(photos)]), tokens))
    return batches


def _specs(batches: Batches) -> list[tf.TensorSpec]:
    features, tokens = batches[0]
    return [
        tf.TensorSpec([None, *features.pack().shape[1:]]),
        tf.TensorSpec([None, tokens.shape[1], None], tf.int32),
    ]


def _stand_ins(decoder: Decoder, batches: Batches, ids: np.ndarray, old: np.ndarray) -> np.ndarray:
    shares = np.zeros((len(ids), decoder.words.size), np.float32)
    for features, tokens in batches:
        outputs, targets = outputs_of(decoder, features, tf.constant(tokens))
        spots = np.isin(targets, ids)
        guesses = tf.nn.softmax(tf.gather(decoder.logits(outputs[spots]), old, axis=1))
        shares[:, old] += (ids[:, None] == targets[spots].numpy()) @ guesses.numpy()
    return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)
