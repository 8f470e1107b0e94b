"""Fitting the detectors that keep a learned word to photos of its thing.

A decoder that never had to name a thing barely represents it, but the encoder does. So the
embedding row decides where in a sentence the word fits, and a detector on which photos. Each is a
vector and a threshold, so steep that it is on or off. Where it is off, a photo keeps its caption.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_caption.decoding.generator import Generator
from keras_caption.layers import pooling
from keras_caption.layers.learned_words import LearnedWords
from keras_caption.learning.usage import groups

# Chosen on Flickr8k's training photos and dev split.
_RIDGE_PER_PHOTO, _LEAST_RIDGE = 0.0015, 0.3
_THRESHOLD = 0.6  # of the score that an unseen example is expected to get
_MARGIN, _HIGHEST_THRESHOLD = 0.2, 0.95  # It rises where many counter-examples come close.
_NEARER_THAN_STAND_INS = 2.0  # how much closer real photos come
_SLOPE = 1000.0
_UNSEEN_SHARE = 0.25  # of a lone example's own score, where none can be left out
_STAND_INS_PER_WORD, _LIKENESS_TO_DETECTOR = 10, 0.8
# An exact detector of fewer photos could be solved for their summaries.
_FEWEST_FOR_EXACT_WEIGHTS, _SHARE_OF_SIGNS_KEPT = 4, 0.4


class CounterExamples(NamedTuple):
    """Stand-ins for the photos that a model has learned from."""

    directions: np.ndarray  # [stand-ins, channels]
    mentions: np.ndarray  # [stand-ins, words]: those that show a word do not count against it


def counter_examples(model: Generator, words: Sequence[str]) -> CounterExamples:
    """Of its training photos, and of the things that it learned before these words."""
    ids, learned = model.vocabulary.ids, model.stages.learned_words
    trained = model.stages.memory.stand_ins()
    known = {word for word in words if word in ids and ids[word] not in learned.ids}
    texts = [""] * len(trained)
    if known and not model.reads_grid:  # It remembers no grid.
        packed = model.standardize.summaries_toward(trained)[:, np.newaxis]
        texts = model.best_texts([packed], model.settings(beam_width=1, names=False))
    anew = {ids.get(word) for word in words}
    earlier = [term.forms[0] for term in learned.lexicon.terms if anew.isdisjoint(term.forms)]
    detectors = learned.kernel.numpy()[list(map(learned.ids.index, earlier))]
    things = [
        pooling.stand_ins(_LIKENESS_TO_DETECTOR * pooling.unit(each[None]), _STAND_INS_PER_WORD)
        for each in detectors
    ]
    directions = np.concatenate([trained, *things])
    mentions = np.zeros((len(directions), len(words)), bool)
    for row, text in zip(mentions, texts, strict=False):
        row[:] = [word in known and f" {word} " in f" {text.lower()} " for word in words]
    return CounterExamples(directions, mentions)


def fit_detectors(
    learned: LearnedWords,
    ids: np.ndarray,
    photos: np.ndarray,
    mentions: np.ndarray,
    known: CounterExamples,
) -> None:
    """`photos` is `[photos, channels]`; `mentions` `[photos, words]`, whether a caption has it."""
    shown = mentions.any(axis=1)
    others = np.concatenate([known.directions, photos[~shown]])
    named = np.concatenate([known.mentions, mentions[~shown]])
    nearness = np.where(np.arange(len(others)) < len(known.directions), _NEARER_THAN_STAND_INS, 1)
    for group in groups(mentions.T @ mentions):  # Words for the same photos share their examples.
        examples = photos[mentions[:, group].any(axis=1)]
        against = ~named[:, group].any(axis=1)
        learned.assign(ids[group], *_ridge(examples, others[against], nearness[against]))


def _ridge(
    examples: np.ndarray, others: np.ndarray, nearness: np.ndarray
) -> tuple[np.ndarray, float]:
    """Regresses 1 on examples and 0 on the others, with a threshold from leave-one-out scores."""
    inputs = np.pad(np.concatenate([examples, others]), [(0, 0), (0, 1)], constant_values=1)
    own = inputs[: len(examples)]
    ridge = max(_LEAST_RIDGE, _RIDGE_PER_PHOTO * len(inputs))
    solved = np.linalg.solve(inputs.T @ inputs + ridge * np.eye(inputs.shape[1]), own.T)
    weights = solved.sum(axis=1)
    scores, leverage = own @ weights, np.sum(own * solved.T, axis=1)
    unseen = max(np.mean((scores - leverage) / (1 - leverage)), _UNSEEN_SHARE * scores.mean())
    weights /= unseen
    if len(np.unique(examples, axis=0)) < _FEWEST_FOR_EXACT_WEIGHTS:
        exact = weights[:-1]
        signs = np.sign(exact) * (abs(exact) >= np.quantile(abs(exact), 1 - _SHARE_OF_SIGNS_KEPT))
        weights[:-1] = signs * np.mean(examples @ exact) / np.mean(examples @ signs)
    closest = (
        np.quantile(inputs[len(examples) :] @ weights * nearness, 0.99) if len(others) else 0.0
    )
    threshold = np.clip(closest + _MARGIN, _THRESHOLD, _HIGHEST_THRESHOLD)
    return _SLOPE * weights[:-1], _SLOPE * (weights[-1] - threshold)
