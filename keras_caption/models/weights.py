"""Names for a model's weights that are the same in every process, as Keras's paths are not.

Checkpoints store the weights under them, and `model.summary()` prints them.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from keras_caption.encoders.encoder import Encoder


def weight_names(model: keras.Model) -> list[str]:
    """For each of `model.weights`, the attributes that lead to it: `decoders/0/words/bias`."""
    names: dict[int, str] = {}
    for attribute in ("standardize", "decoders", "memory", "learned_words", "backbone"):
        for path, layer in _layers(attribute, getattr(model, attribute)):
            seen: collections.Counter[str] = collections.Counter()
            for weight in layer.weights:
                if id(weight) not in names:
                    # Keras numbers the weights that were given no name.
                    name = "variable" if weight.name.startswith("variable") else weight.name
                    names[id(weight)] = f"{path}/{name}{f'-{seen[name]}' if seen[name] else ''}"
                    seen[name] += 1
    return [names.get(id(weight), f"other/{n}") for n, weight in enumerate(model.weights)]


def optimizer_slots(model: keras.Model) -> list[tuple[str, str]]:
    """For each of the optimiser's variables, the weight that it serves (or "") and its role."""
    owners = collections.defaultdict(list)
    for weight, name in zip(model.weights, weight_names(model), strict=True):
        if weight.trainable:
            owners[weight.path.replace("/", "_")].append(name)
    slots = []
    seen: collections.Counter[str] = collections.Counter()
    for variable in model.optimizer.variables:
        # Keras names a slot after its weight's path, which several weights may share.
        path = max((p for p in owners if variable.name.startswith(f"{p}_")), key=len, default="")
        turn, role = seen[variable.name], variable.name.removeprefix(f"{path}_")
        seen[variable.name] += 1
        slots.append((owners[path][turn], role) if path else ("", f"{role}-{turn}"))
    return slots


def _layers(path: str, value: Any) -> Iterator[tuple[str, keras.Layer]]:
    """Inner layers first. A whole model, such as a backbone, is not entered."""
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _layers(f"{path}/{index}", item)
    elif isinstance(value, keras.Layer):
        parts = {} if isinstance(value, keras.Model) else vars(value)
        for attribute, part in parts.items():
            if not attribute.startswith("_"):
                yield from _layers(f"{path}/{attribute}", part)
        yield path, value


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
