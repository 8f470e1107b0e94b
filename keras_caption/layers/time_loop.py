"""Running a step function along given inputs, in a loop that can be differentiated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_caption.layers.active_lanes import ActiveLanes, GradientSlots, pays_off
from keras_caption.layers.noise import Noise
from keras_caption.layers.shapes import shape_of

Extras = dict[str, tf.Tensor]  # tensors [images, lanes, ...]
# (time, the true previous word embedded, the last step's hidden) to the step's input
Feed = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
StepOfWord = Callable[[tf.Tensor, Any, Noise | None], tuple[tf.Tensor, Any, Extras]]


def run_steps(
    step: StepOfWord,
    state: Any,
    embedded: tf.Tensor,
    noise: Noise | None,
    feed: Feed | None,
    real: tf.Tensor | None,
) -> tuple[tf.Tensor, Extras]:
    """Each step's hidden and extras, stacked. Layers may skip the lanes where `real` is false."""
    length = shape_of(embedded)[0]
    inputs = tf.TensorArray(embedded.dtype, length).unstack(embedded)
    real = real if pays_off() else None
    slots = None if real is None else _slots_for(step, embedded[0], state, noise, real)

    def step_at(time: Any, word: tf.Tensor, state: Any, stacks: Any, noise: Noise | None) -> Any:
        if slots is None or real is None:
            return *step(word, state, noise), stacks
        operands, stacks = slots.take(stacks)
        with ActiveLanes(real[time], operands).in_use():
            return *step(word, state, noise), stacks

    # The first step stands outside the loop: it shows what the loop has to collect.
    stacks = slots.stacks if slots else []
    hidden, state, extras, stacks = step_at(0, inputs.read(0), state, stacks, noise)
    collected = tf.nest.map_structure(
        lambda value: tf.TensorArray(value.dtype, length).write(0, value), (hidden, extras)
    )

    def advance(time: tf.Tensor, hidden: Any, state: Any, stacks: Any, collected: Any) -> Any:
        word = inputs.read(time)
        if feed is not None:
            word = feed(time, word, hidden)
        hidden, state, extras, stacks = step_at(time, word, state, stacks, noise and noise.at(time))
        collected = tf.nest.map_structure(
            lambda array, value: array.write(time, value), collected, (hidden, extras)
        )
        return time + 1, hidden if feed else (), state, stacks, collected

    *_, collected = tf.while_loop(
        lambda time, *_: time < length,
        advance,
        (tf.constant(1), hidden if feed else (), state, stacks, collected),
        maximum_iterations=length - 1,
    )
    return tf.nest.map_structure(lambda array: array.stack(), collected)


def _slots_for(
    step: StepOfWord, word: tf.Tensor, state: Any, noise: Noise | None, real: tf.Tensor
) -> GradientSlots:
    """A trial step shows which products a step has. Its results are unused, so a graph drops it."""
    trial = ActiveLanes(real[0])
    with trial.in_use():
        step(word, state, noise and noise.apart())
    return GradientSlots(real, trial.layers_used)
