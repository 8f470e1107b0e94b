"""Running a step function along given inputs, in a loop that can be differentiated."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import tensorflow as tf

from keras_caption.layers.active_lanes import ActiveLanes, GradientSlots
from keras_caption.noise import Noise
from keras_caption.shapes import shape_of

Extras = dict[str, tf.Tensor]  # tensors [images, lanes, ...]
# (time, the true previous word embedded, the last step's hidden) to the step's input
Feed = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]


def run_steps(
    step: Callable[[tf.Tensor, Any, Noise | None], tuple[tf.Tensor, Any, Extras]],
    state: Any,
    embedded: tf.Tensor,
    noise: Noise | None,
    feed: Feed | None,
    real: tf.Tensor | None,
) -> tuple[tf.Tensor, Extras]:
    """Each step's hidden and extras, stacked. Layers may skip the lanes where `real` is false."""
    length = shape_of(embedded)[0]
    inputs = tf.TensorArray(embedded.dtype, length).unstack(embedded)

    # The first step stands outside the loop: it shows what to collect, and which products it has.
    first = None if real is None else ActiveLanes(real[0])
    with first.in_use() if first else nullcontext():
        hidden, state, extras = step(inputs.read(0), state, noise)
    slots = GradientSlots(real[1:], first.layers_used) if first and real is not None else None
    collected = tf.nest.map_structure(
        lambda value: tf.TensorArray(value.dtype, length).write(0, value), (hidden, extras)
    )

    def advance(time: tf.Tensor, hidden: Any, state: Any, stacks: Any, collected: Any) -> Any:
        word, active = inputs.read(time), None
        if feed is not None:
            word = feed(time, word, hidden)
        if slots and real is not None:
            operands, stacks = slots.take(stacks)
            active = ActiveLanes(real[time], operands)
        with active.in_use() if active else nullcontext():
            hidden, state, extras = step(word, state, noise and noise.at(time))
        collected = tf.nest.map_structure(
            lambda array, value: array.write(time, value), collected, (hidden, extras)
        )
        return time + 1, hidden if feed else (), state, stacks, collected

    *_, collected = tf.while_loop(
        lambda time, *_: time < length,
        advance,
        (tf.constant(1), hidden if feed else (), state, slots.stacks if slots else [], collected),
        maximum_iterations=length - 1,
    )
    return tf.nest.map_structure(lambda array: array.stack(), collected)
