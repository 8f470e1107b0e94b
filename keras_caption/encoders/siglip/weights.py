"""A tower's weights, from PyTorch's layout to ours. They can be read while TensorFlow starts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors import safe_open

from keras_caption.encoders.download import cached_tower, tower_file
from keras_caption.encoders.registry import EncoderSpec

Weights = dict[str, np.ndarray]

VISION, TEXT = "vision_model.", "text_model."

_ALIGNMENT = 64  # bytes; only then can TensorFlow use an array without copying it
_read_ahead: dict[Path, Future[Weights]] = {}


def read_ahead(spec: EncoderSpec) -> None:
    """Starts to read the vision tower on another core, if it needs no download."""
    if (path := cached_tower(spec, VISION)) and path not in _read_ahead:
        thread = ThreadPoolExecutor(1)
        _read_ahead[path] = thread.submit(read_tower, path, VISION)
        thread.shutdown(wait=False)


def tower_weights(spec: EncoderSpec, prefix: str) -> Weights:
    """By their names without the prefix. Each linear map is a matrix `[inputs, outputs]`."""
    path = tower_file(spec, prefix)
    ahead = _read_ahead.pop(path, None) if prefix == VISION else None
    return ahead.result() if ahead else read_tower(path, prefix)


def read_tower(path: Path, prefix: str) -> Weights:
    with safe_open(path, "numpy") as file:
        return {
            name: _aligned(values)
            for stored in file.keys()  # noqa: SIM118
            if stored.startswith(prefix)
            for name, values in _in_our_layout(stored.removeprefix(prefix), file.get_tensor(stored))
        }


def _in_our_layout(name: str, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if joined := re.fullmatch(r"(.*)\.in_proj_(\w+)", name):
        for letter, part in zip("qkv", np.split(values, 3), strict=True):
            yield f"{joined[1]}.{letter}_proj.{joined[2]}", part.T
    elif name.endswith("patch_embedding.weight"):
        yield name, values.transpose(2, 3, 1, 0)
    else:
        is_matrix = values.ndim == 2 and not name.startswith("embeddings.")
        yield name, values.T if is_matrix else values


def _aligned(values: np.ndarray) -> np.ndarray:
    memory = np.empty(values.size + _ALIGNMENT, np.float32)
    start = -memory.ctypes.data % _ALIGNMENT // memory.itemsize
    copy = memory[start : start + values.size].reshape(values.shape)
    copy[...] = values
    return copy
