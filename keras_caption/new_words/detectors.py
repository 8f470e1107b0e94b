"""Fitting the detectors that keep a learned word to photos of its thing.

A decoder that never had to name a thing barely represents it, but the encoder does. So the
embedding row decides where in a sentence the word fits, and a detector on which photos.
"""

from __future__ import annotations

import numpy as np

from keras_caption.layers.detectors import Detectors

# Chosen on Flickr8k's dev split.
_RIDGE = 0.3
_THRESHOLD = 0.9  # of the score that an unseen example is expected to get
_SLOPE = 20.0  # logits between a score of 0 and the threshold
_UNSEEN_SHARE = 0.25  # of a lone example's own score, where none can be left out
_MOST_PHOTOS_KEPT = 50


def fit_detectors(
    detectors: Detectors, slots: list[int], photos: np.ndarray, mentions: np.ndarray
) -> None:
    """`photos` is `[photos, channels]`; `mentions` `[photos, words]`, whether a caption has it."""
    kernel, bias = detectors.kernel.numpy(), detectors.bias.numpy()
    memory, shown = detectors.remembered(), mentions.any(axis=1)
    others = np.concatenate([memory, photos[~shown]])
    # A photo of the thing among the training photos is no counter-example.
    others = others[(others @ photos[shown].T).max(axis=1) < 0.99]
    for group in _groups(mentions):
        rows = np.array(slots)[group]
        kernel[rows], bias[rows] = _ridge(photos[mentions[:, group].any(axis=1)], others)
    detectors.kernel.assign(kernel)
    detectors.bias.assign(bias)
    # These photos become counter-examples for the words learned after them.
    detectors.store(np.concatenate([photos[shown][:_MOST_PHOTOS_KEPT], memory]))


def _groups(mentions: np.ndarray) -> np.ndarray:
    """`[groups, words]`. Words that describe the same photos name one thing, and share examples."""
    linked = mentions.T @ mentions
    for _ in range(len(linked).bit_length()):
        linked = linked @ linked
    return np.unique(linked, axis=0)


def _ridge(examples: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, float]:
    """Regresses 1 on examples and 0 on the others, with a threshold from leave-one-out scores."""
    inputs = np.pad(np.concatenate([examples, others]), [(0, 0), (0, 1)], constant_values=1)
    own = inputs[: len(examples)]
    solved = np.linalg.solve(inputs.T @ inputs + _RIDGE * np.eye(inputs.shape[1]), own.T)
    weights = solved.sum(axis=1)
    scores, leverage = own @ weights, np.sum(own * solved.T, axis=1)
    unseen = max(np.mean((scores - leverage) / (1 - leverage)), _UNSEEN_SHARE * scores.mean())
    weights *= _SLOPE / (_THRESHOLD * unseen)
    return weights[:-1], weights[-1] - _SLOPE
