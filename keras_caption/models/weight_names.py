"""Names for a model's weights that are the same in every process, as Keras's paths are not."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import keras


def weight_names(model: keras.Model) -> list[str]:
    """For each of `model.weights`, the attributes that lead to it: `decoders/0/words/bias`."""
    names: dict[int, str] = {}
    for attribute in ("standardize", "decoders", "backbone"):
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
