"""Reshaping tensors without losing the sizes that are known while a graph is traced."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def shape_of(values: tf.Tensor) -> list[Any]:
    """Each size as a number where it is known, so that exported graphs keep fixed shapes."""
    return [
        tf.shape(values)[axis] if size is None else size for axis, size in enumerate(values.shape)
    ]


def flatten(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[-1]])


def unflatten(rows: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, [*shape_of(like)[:-1], rows.shape[-1]])


def per_lane(values: tf.Tensor, lanes: int) -> tf.Tensor:
    """`[images, width]` to `[images, lanes, width]`."""
    return tf.tile(values[:, None], [1, lanes, 1])
