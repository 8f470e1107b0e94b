"""XLA for the few parts of a training step where it wins on a CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

# Below this many values, compiling takes longer than a run would save.
MIN_VALUES = 200_000


def worth_fusing(values: int) -> bool:
    """For elementwise work of a fixed shape, which TensorFlow does in a pass per operation."""
    on_cpu = not tf.config.get_visible_devices("GPU")
    return values >= MIN_VALUES and on_cpu and tf.test.is_built_with_xla()


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False)
