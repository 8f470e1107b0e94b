"""The table that `model.summary()` prints."""

from __future__ import annotations

import math
from collections.abc import Sequence

import keras

from keras_caption.encoders.encoder import Encoder


def summary_lines(
    title: str, encoder: Encoder, weights: Sequence[keras.Variable], names: Sequence[str]
) -> list[str]:
    """A shared encoder is described without being loaded."""
    side, network = encoder.image_size, encoder.private_network
    rows = [
        ("Part", "Shape", "Values", "Trained"),
        (
            f"encoder {encoder.name}",
            f"({side}, {side}, 3) to {encoder.feature_shape}",
            "not stored" if network is None else f"{network.count_params():,}",
            "yes" if encoder.trainable else "no",
        ),
    ]
    for name, weight in zip(names, weights, strict=True):
        if not name.startswith("backbone/") and _size(weight):
            trained = "yes" if weight.trainable else "no"
            rows.append((name, str(tuple(weight.shape)), f"{_size(weight):,}", trained))
    part, shape, values, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    table = [f"{a:<{part}}  {b:<{shape}}  {c:>{values}}  {d}" for a, b, c, d in rows]
    trainable = sum(_size(weight) for weight in weights if weight.trainable)
    return [title, *table, f"Total: {sum(map(_size, weights)):,}, of which {trainable:,} trained"]


def _size(weight: keras.Variable) -> int:
    return math.prod(weight.shape)
