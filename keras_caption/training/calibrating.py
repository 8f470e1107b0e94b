"""Fitting a model's confidence on photos that it did not train on."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from keras_caption.data.prepared import PhotoSet, PreparedData, require_prepared
from keras_caption.decoding.confidence import Calibration
from keras_caption.decoding.generator import IMAGES_AT_ONCE, Generator
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.images.blanks import blank_pictures
from keras_caption.images.photos import load_pixels
from keras_caption.layers.memory import directions
from keras_caption.metrics.training_record import TrainingRecord

# Confidence is the probability that a caption's CIDEr reaches this.
RIGHT_CIDER = 0.5
FEWEST_PHOTOS = 100

_MOST_PHOTOS = 2000
_PHOTOS_BLURRED = 16
_BLANK_CHANNELS = 24
_LOG_ODDS_LOST_BY_A_BLANK = 6.0
_RIDGE = 10.0
_NEWTON_STEPS = 25


class Evidence(NamedTuple):
    """Held-out photos, each with the model's best caption of it."""

    signals: np.ndarray  # [photos, SIGNALS]
    cider: np.ndarray  # [photos]
    directions: np.ndarray  # [photos, channels]


def calibrate(
    generator: Generator,
    encoder: Encoder,
    data: PreparedData,
    split: str,
    trained_on: TrainingRecord | None,
) -> None:
    """Gives the generator a calibration, from the split's photos that are not `trained_on`."""
    require_prepared(data)
    photos = data.photos
    digests = itertools.islice(photos.digests(split), _MOST_PHOTOS)
    unseen = ~(trained_on or TrainingRecord()).has_digests(list(digests))
    if unseen.sum() < FEWEST_PHOTOS:
        raise CaptionError(
            f"Confidence is calibrated on at least {FEWEST_PHOTOS} captioned photos that the model "
            f"did not train on, and the {split} split has {unseen.sum()}. Add photos to it."
        )
    evidence = Evidence(*(part[unseen] for part in _evidence(generator, encoder, photos, split)))
    some = itertools.islice(photos.images(split), _PHOTOS_BLURRED)
    pictures = blank_pictures([load_pixels(photo, encoder.image_size) for photo in some])
    blanks = np.concatenate([encoder.encode(kind) for kind in pictures.values()])
    generator.stages.calibration = fit_calibration(evidence, _directions(generator, blanks))


def fit_calibration(evidence: Evidence, blanks: np.ndarray) -> Calibration:
    """`blanks` are the directions of pictures in which there is nothing to see."""
    weights, bias = _log_odds(evidence.signals.astype(np.float64), evidence.cider)
    apart = blanks.mean(axis=0) - evidence.directions.mean(axis=0)
    channels = np.sort(np.argsort(-abs(apart))[:_BLANK_CHANNELS])
    real, blank = (each[:, channels] @ apart[channels] for each in (evidence.directions, blanks))
    # Nearly all real photos stay below the threshold, so their calibration is left as it is.
    threshold = np.percentile(real, 99)
    slope = _LOG_ODDS_LOST_BY_A_BLANK / max(np.median(blank) - threshold, 2 * real.std(), 1e-6)
    return Calibration(
        photos=len(real),
        weights=tuple(weights.round(4).tolist()),
        bias=round(bias, 4),
        blank_channels=tuple(channels.tolist()),
        blank_weights=tuple((slope * apart[channels]).astype(float).round(4).tolist()),
        blank_threshold=round(float(slope * threshold), 4),
    )


def _evidence(generator: Generator, encoder: Encoder, photos: PhotoSet, split: str) -> Evidence:
    from keras_caption.metrics.scores import image_scores  # A first caption needs no nltk.

    texts, signals, summaries = [], [], []
    for packed in photos.features(split, encoder, IMAGES_AT_ONCE):
        best, measured = generator.best_with_signals(packed)
        texts += best
        signals.append(measured)
        summaries.append(_directions(generator, packed))
        if len(texts) >= _MOST_PHOTOS:
            break
    references = [entry.captions for entry in photos.entries(split)[: len(texts)]]
    parts = np.concatenate(signals), image_scores(texts, references), np.concatenate(summaries)
    return Evidence(*(np.asarray(part)[:_MOST_PHOTOS] for part in parts))


def _directions(generator: Generator, packed: np.ndarray) -> np.ndarray:
    return directions(generator.standardize(packed)).numpy()


def _log_odds(signals: np.ndarray, cider: np.ndarray) -> tuple[np.ndarray, float]:
    """The signals are weighed to predict CIDEr itself, which tells more than a pass or a fail."""
    mean, scale = signals.mean(axis=0), signals.std(axis=0) + 1e-3
    inputs = (signals - mean) / scale
    weights = np.linalg.solve(inputs.T @ inputs + _RIDGE * np.eye(len(mean)), inputs.T @ cider)
    weights /= np.std(inputs @ weights) + 1e-6
    slope, bias = logistic_regression(inputs @ weights, cider >= RIGHT_CIDER)
    weights *= slope / scale
    return weights, float(bias - weights @ mean)


def logistic_regression(values: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The slope of each column of `values`, and then the bias, by Newton's method."""
    inputs = np.column_stack([values, np.ones(len(values))])
    # Soft targets keep the bias finite when every caption is right, or none.
    targets = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))
    weights = np.zeros(inputs.shape[1])
    ridge = np.diag([0.5] * (len(weights) - 1) + [1e-6])
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(inputs @ weights / 2)) / 2
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + ridge
        weights -= np.linalg.solve(curvature, inputs.T @ (chances - targets) + ridge @ weights)
    return weights
