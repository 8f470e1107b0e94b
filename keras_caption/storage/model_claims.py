"""Comparing the sizes that a model's config claims with the weights that its file holds.

Keras builds a model from the config before it reads a weight, so a small file could otherwise ask
for any amount of memory.
"""

from __future__ import annotations

import io
import math
from typing import Any

import h5py

Shape = tuple[int, ...]

_WIDTHS = ("units", "attention_dim", "multimodal_dim")
# A decoder need not use every width, and one this small costs little to build.
_HARMLESS_WIDTH = 512


def false_claim(config: dict[str, Any], weights: bytes) -> str | None:
    """What the config says and the weights do not bear out, if anything."""
    try:
        shapes = _shapes(weights)
    except (OSError, KeyError, ValueError, RuntimeError):
        return "its weights cannot be read"
    # HDF5 can declare an array without storing it.
    if sum(map(math.prod, shapes)) > len(weights):
        return "its weights are larger than their file"
    if "words" not in config["vocabulary"]:  # A SmolVLM has the sizes of the checkpoint it names.
        return None
    arguments, words = config["arguments"], len(config["vocabulary"]["words"])
    tables = [shape for shape in shapes if len(shape) == 2]
    if not any(rows >= words and width == arguments.get("embedding_dim") for rows, width in tables):
        return f"it has no embedding for its {words} words"
    counts = {"memory_size": config["memory_size"], "learned words": len(config["detected"])}
    for name, count in counts.items():
        if not any(rows == count for rows, _ in tables):
            return f"it has no weights for its {name} of {count}"
    for name in _WIDTHS:
        width = arguments.get(name)
        is_large = isinstance(width, int) and width > _HARMLESS_WIDTH
        if is_large and not any(axis and axis % width == 0 for shape in tables for axis in shape):
            return f"it has no weights for its {name} of {width}"
    return None


def _shapes(weights: bytes) -> list[Shape]:
    shapes: list[Shape] = []

    def note(_: str, item: object) -> None:
        if isinstance(item, h5py.Dataset):
            shapes.append(item.shape or ())

    with h5py.File(io.BytesIO(weights)) as file:
        file.visititems(note)
    return shapes
