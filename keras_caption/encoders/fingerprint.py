"""Short names for everything that decides an encoder's features."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

# KerasHub computes DINOv2's position table on loading, so its last bits differ by processor.
RECOMPUTED_WEIGHTS = ("interpolated_position_embeddings", "position_embeddings")


def short_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def weight_sums(network: keras.Model) -> str:
    """Of a named backbone: exact sums of bits, which no library's order or layout changes."""
    sums = (  # Through the buffer, as `numpy()` would copy every weight.
        int(np.frombuffer(tf.convert_to_tensor(variable), np.uint32).sum(dtype=np.uint64))
        for variable in network.weights
        if variable.dtype == "float32" and variable.name not in RECOMPUTED_WEIGHTS
    )
    return short_digest(sorted(filter(None, sums)))


def weight_bytes(weights: Iterable[keras.Variable]) -> str:
    digest = hashlib.sha256()
    for variable in weights:
        digest.update(np.asarray(variable.numpy()).tobytes())
    return digest.hexdigest()[:16]


def computation(graph: tf.Graph) -> str:
    """Of a traced function's operations, constants and wiring, whatever the layers are named."""
    operations = graph.get_operations()
    position = {operation.name: index for index, operation in enumerate(operations)}
    steps = [
        (
            operation.type,
            [(position[tensor.op.name], tensor.value_index) for tensor in operation.inputs],
            [
                (name, re.sub(r"_\d+", "", str(value)))  # Inner functions have numbered names.
                for name, value in sorted(operation.node_def.attr.items())
                if not name.startswith("_")
            ],
        )
        for operation in operations
    ]
    return short_digest(steps)
