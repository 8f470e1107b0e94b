"""A stand-in for a model: scripted probabilities, which depend on the whole prefix."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from keras_caption.decoding.rules import IMPOSSIBLE
from keras_caption.decoding.steps import Stepper
from keras_caption.text.tokens import END, PAD, START

SIZE, WORDS, CONTEXTS = 7, (4, 5, 6), 1009


def random_table(seed):
    logits = 2 * np.random.default_rng(seed).normal(size=(CONTEXTS, SIZE))
    return tf.nn.log_softmax(logits.astype(np.float32)).numpy()


def constant_table(probabilities):
    with np.errstate(divide="ignore"):
        return np.tile(np.log(np.float32(probabilities)), (CONTEXTS, 1))


def scripted(table, images, lanes):
    def step(tokens, context):
        context = (context * SIZE + tokens) % CONTEXTS
        return tf.gather(table, context), context, {}

    return step, tf.tile(tf.range(images)[:, None], [1, lanes])


def next_word(table, image, words):
    context = image
    for token in (START, *words):
        context = (context * SIZE + token) % CONTEXTS
    return table[context]


def score(table, image, words, length_penalty):
    tokens = (*words, END)
    total = sum(next_word(table, image, tokens[:i])[token] for i, token in enumerate(tokens))
    return total / len(tokens) ** length_penalty


def unpack(found):
    return [
        [
            (tuple(token for token in tokens if token not in (PAD, END)), value)
            for tokens, value in zip(lanes, scores, strict=True)
            if value > IMPOSSIBLE
        ]
        for lanes, scores in zip(found.tokens.numpy().tolist(), found.scores.numpy(), strict=True)
    ]


def ngrams(words, order):
    return [words[i : i + order] for i in range(len(words) - order + 1)]


def stepper(table, images=1, backward=False):
    step, _ = scripted(table, images, 1)
    return Stepper(lambda lanes, _: scripted(table, images, lanes)[1], step, SIZE, backward)


def every_caption(max_length):
    lengths = range(1, max_length + 1)
    return [words for length in lengths for words in itertools.product(WORDS, repeat=length)]


def assert_ranked(found, scores):
    """`found` is every caption of `scores`, best first and with its score."""
    assert [words for words, _ in found] == sorted(scores, key=scores.get, reverse=True)
    assert dict(found) == pytest.approx(scores, abs=1e-4)
