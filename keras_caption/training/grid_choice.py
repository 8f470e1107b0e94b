"""Whether a model that reads only summaries should read the grid too, once it is fine-tuned.

A summary has lost where things are, which some captions say. For other captions the grid is only
more to overfit on: it cost about 4 points of CIDEr on 300 photos of Flickr8k.
"""

from __future__ import annotations

import collections
import itertools
import logging
from collections.abc import Sequence

import keras
import numpy as np

from keras_caption.data.feature_cache import cached_features, read_features
from keras_caption.data.prepared import PreparedData
from keras_caption.data.spec import Examples, Scene
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.layers.features import Standardize
from keras_caption.metrics.tokenizer import tokenize
from keras_caption.storage.manifest import read_entries
from keras_caption.training.strategies import outside_strategy

logger = logging.getLogger(__name__)

_GRID_SIZE = 7
_FEWEST_PHOTOS, _MOST_PHOTOS = 20, 256
_FEWEST_USES = 3  # of a word, or nothing can predict it
_RIDGES = np.logspace(-2, 1, 7)
# From 30 photos on, the grid takes away up to 1% of the error on Flickr8k, and 12% or more on
# drawn shapes.
_WORTHWHILE_GAIN = 0.03


def grids_to_learn_from(
    encoder: Encoder, data: PreparedData | None, grid_size: int | None
) -> np.ndarray | None:
    """Some training photos' packed features with a grid, or None if the model should read none."""
    size = min(_GRID_SIZE, encoder.largest_grid) if grid_size is None else grid_size
    if not size:
        return None
    if not data or data.text or data.splits.get("train", 0) < _FEWEST_PHOTOS:
        if grid_size is None:
            return None
        raise CaptionError(
            f"A grid is learned from photos, at least {_FEWEST_PHOTOS} and without text. Train on "
            "such data (in Python, extend by its `data.vocabulary`), or leave the grid size out."
        )
    bfloat16 = keras.config.dtype_policy().compute_dtype == "bfloat16"
    features, scenes = outside_strategy(lambda: _sample(encoder.copy(size), data, bfloat16))
    if grid_size is None:
        if gain_from_grid(features, scenes) < _WORTHWHILE_GAIN:
            return None
        logger.info("The captions depend on details or positions, so the model will read the grid.")
    return features


def standardize_grid(standardize: Standardize, features: np.ndarray) -> None:
    """Measures the grid's scale. The summary keeps the one that the decoder was trained on."""
    measured = Standardize(standardize.feature_shape)
    measured.adapt(features)
    for own, new in zip(standardize.weights, measured.weights, strict=True):
        own.assign(np.stack([own.numpy()[0], new.numpy()[1]]))


def gain_from_grid(features: np.ndarray, scenes: Sequence[Scene]) -> float:
    """The share of the error that the grid takes away, in predicting a photo's words linearly."""
    shares = _word_shares(scenes)
    summary, grid = _kernel(features[:, :1]), _kernel(features[:, 1:])
    without = _held_out_error(summary, shares)
    return 1 - _held_out_error((summary + grid) / 2, shares) / without if without > 1e-9 else 0.0


def _sample(encoder: Encoder, data: PreparedData, bfloat16: bool) -> Examples:
    """Only the first shards are encoded, as grids take 50 times the room of summaries."""
    if bfloat16:
        encoder.prefer_bfloat16()
    shards = data.photos.split("train").shards
    count = 1 + np.searchsorted(np.cumsum([shard.images for shard in shards]), _MOST_PHOTOS)
    files = cached_features(data.folder, shards[:count], encoder)
    features = [*itertools.islice(read_features(files, encoder.feature_shape), _MOST_PHOTOS)]
    entries = read_entries(data.folder, "train")[: len(features)]
    return Examples(np.stack(features), [entry.captions for entry in entries])


def _word_shares(scenes: Sequence[Scene]) -> np.ndarray:
    """`[photos, words]`: the share of a photo's captions that have a word, less its mean."""
    counts = [
        collections.Counter(word for caption in scene for word in set(tokenize(caption)))
        for scene in scenes
    ]
    uses = collections.Counter(itertools.chain.from_iterable(counts))
    words = sorted(word for word, photos in uses.items() if photos >= _FEWEST_USES)
    shares = np.array([[each[word] for word in words] for each in counts], float)
    shares /= np.array([[len(scene)] for scene in scenes])
    return shares - shares.mean(axis=0)


def _kernel(features: np.ndarray) -> np.ndarray:
    """`[photos, photos]`: products of the standardised features, scaled to a diagonal of 1."""
    centred = features - features.mean(axis=0, dtype=np.float32)
    variance = centred.var(axis=(0, 1))
    flat = (centred / np.sqrt(variance + 0.1 * variance.mean() + 1e-12)).reshape(len(centred), -1)
    products = (flat @ flat.T).astype(float)
    return products / (products.diagonal().mean() + 1e-12)


def _held_out_error(kernel: np.ndarray, targets: np.ndarray) -> float:
    """Of the best ridge regression, with each photo left out in turn. That has a closed form."""
    values, vectors = np.linalg.eigh(kernel)
    errors = []
    for ridge in _RIDGES:
        hat = (vectors * (values / (values + ridge))) @ vectors.T + 1 / len(kernel)
        residuals = (targets - hat @ targets) / (1 - hat.diagonal())[:, None]
        errors.append(np.sum(residuals**2))
    return float(min(errors))
