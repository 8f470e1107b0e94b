"""Carrying a decoder's weights over to one with more words."""

from __future__ import annotations

import numpy as np

from keras_caption.layers.decoder import Decoder


def copy_into_larger(old: Decoder, new: Decoder) -> None:
    """Old words keep their rows. New ones keep their first values, with the old mean bias."""
    new.words.bias.assign(np.full(new.words.size, np.mean(old.words.bias.numpy())))
    for source, target in zip(old.weights, new.weights, strict=True):
        value = np.array(target.numpy())
        value[tuple(slice(size) for size in source.shape)] = source.numpy()
        target.assign(value)
