"""Fitting the detectors that keep a learned word to photos of its thing.

A decoder that never had to name a thing barely represents it, but the encoder does. So the
embedding row decides where in a sentence the word fits, and a detector on which photos. Each is so
steep that it is on or off, and a photo for which it is off keeps its caption.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keras_caption.decoding.generator import Generator
from keras_caption.layers.learned_words import LearnedWords
from keras_caption.layers.memory import PhotoMemory
from keras_caption.learning.usage import groups

# Chosen on the everyday data's training photos and val split.
_RIDGE_PER_PHOTO, _LEAST_RIDGE = 0.0015, 0.3
_THRESHOLD = 0.55  # of the score that an unseen example is expected to get
_MARGIN, _HIGHEST_THRESHOLD = 0.2, 0.85  # It rises where many counter-examples come close.
_SLOPE = 1000.0
_UNSEEN_SHARE = 0.25  # of a lone example's own score, where none can be left out
_MOST_PHOTOS_KEPT = 50


def remembered_with(model: Generator, words: Sequence[str]) -> np.ndarray:
    """`[remembered photos, words]`: whether the model's caption has a word that it was trained on.

    Such a photo is no counter-example when the word is learned anew.
    """
    ids = model.vocabulary.ids
    known = {
        word for word in words if word in ids and ids[word] not in model.stages.learned_words.ids
    }
    memory = model.stages.memory.remembered()
    if not known or model.reads_grid or not len(memory):  # It remembers no grid.
        return np.zeros((len(memory), len(words)), bool)
    packed = model.standardize.summaries_toward(memory)[:, np.newaxis]
    texts = model.best_texts([packed], model.settings(beam_width=1, names=False))
    return np.array([[w in known and f" {w} " in f" {text} " for w in words] for text in texts])


def fit_detectors(
    learned: LearnedWords,
    memory: PhotoMemory,
    ids: np.ndarray,
    photos: np.ndarray,
    mentions: np.ndarray,
    named_already: np.ndarray,
) -> None:
    """`photos` is `[photos, channels]`; `mentions` `[photos, words]`, whether a caption has it.

    `named_already` is from `remembered_with`.
    """
    remembered, shown = memory.remembered(), mentions.any(axis=1)
    others = np.concatenate([remembered, photos[~shown]])
    # A photo of the thing among the training photos is no counter-example.
    differs = (others @ photos[shown].T).max(axis=1) < 0.99
    named = np.concatenate([named_already, mentions[~shown]])
    for group in groups(mentions.T @ mentions):  # Words for the same photos share their examples.
        examples = photos[mentions[:, group].any(axis=1)]
        against = others[differs & ~named[:, group].any(axis=1)]
        learned.assign(ids[group], *_ridge(examples, against))
    # These photos become counter-examples for the words learned after them.
    memory.store(np.concatenate([photos[shown][:_MOST_PHOTOS_KEPT], remembered]))


def _ridge(examples: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, float]:
    """Regresses 1 on examples and 0 on the others, with a threshold from leave-one-out scores."""
    inputs = np.pad(np.concatenate([examples, others]), [(0, 0), (0, 1)], constant_values=1)
    own = inputs[: len(examples)]
    ridge = max(_LEAST_RIDGE, _RIDGE_PER_PHOTO * len(inputs))
    solved = np.linalg.solve(inputs.T @ inputs + ridge * np.eye(inputs.shape[1]), own.T)
    weights = solved.sum(axis=1)
    scores, leverage = own @ weights, np.sum(own * solved.T, axis=1)
    unseen = max(np.mean((scores - leverage) / (1 - leverage)), _UNSEEN_SHARE * scores.mean())
    weights /= unseen
    closest = np.quantile(inputs[len(examples) :] @ weights, 0.99) if len(others) else 0.0
    threshold = np.clip(closest + _MARGIN, _THRESHOLD, _HIGHEST_THRESHOLD)
    return _SLOPE * weights[:-1], _SLOPE * (weights[-1] - threshold)
