"""The step interface, against which training, search, pictures and exports are written once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from keras_caption.decoding.rules import Step, reverse_words
from keras_caption.layers.active import ActiveSteps
from keras_caption.layers.detectors import Detectors
from keras_caption.layers.linear import shape_of
from keras_caption.layers.noise import Noise
from keras_caption.layers.words import Words

Context = dict[str, Any]  # tensors [images, ...], shared by an image's lanes and never tiled
Extras = dict[str, tf.Tensor]  # tensors [images, lanes, ...]
# (time, the true previous word embedded, the last step's hidden) to the step's input
Feed = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    channels: int
    locations: int
    embedding: int
    units: int
    dropout: float
    tied: bool
    memory: int  # how many training photos the detectors keep
    detected: tuple[int, ...]  # the ids of the learned words


class Decoder(keras.Layer):
    """Subclasses define `read`, `start`, `step` and `readout`. `noise` is None outside training."""

    attends = False  # whether `step` returns the extra "attention", [images, lanes, locations]
    loss_names: tuple[str, ...] = ()  # the loss terms that are logged

    def __init__(self, sizes: Sizes, backward: bool = False):
        super().__init__()
        self.sizes = sizes
        self.backward = backward
        self.words = Words(sizes.vocabulary, sizes.embedding, sizes.tied)
        self.detectors = Detectors(sizes.detected, sizes.vocabulary, sizes.channels, sizes.memory)
        self.built = True

    def read(self, features: tf.Tensor, noise: Noise | None) -> Context:
        """The work done once per image, on features `[images, 1 + locations, channels]`."""
        raise NotImplementedError

    def start(self, context: Context, lanes: int, length: Any, noise: Noise | None) -> Any:
        """The state before at most `length` steps: tensors `[images, lanes, ...]`."""
        raise NotImplementedError

    def step(
        self, embedded: tf.Tensor, context: Context, state: Any, noise: Noise | None
    ) -> tuple[tf.Tensor, Any, Extras]:
        """Reads a word `[images, lanes, embedding]`; gives hidden, the next state and extras."""
        raise NotImplementedError

    def readout(self, hidden: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        """`[..., hidden]` to `[..., embedding]`. Work put here stays out of the time loop."""
        raise NotImplementedError

    def loss_terms(self, extras: Extras, losses: tf.Tensor, mask: tf.Tensor) -> Extras:
        """Further losses `[images, lanes]`, from arguments with a leading time axis."""
        return {}

    def observe(self, mean_loss: tf.Tensor) -> None:
        """Told after each training step the captions' mean loss per word, over all replicas."""

    def project(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.words.logits(self.readout(hidden, None))

    def in_own_order(self, tokens: tf.Tensor) -> tf.Tensor:
        """Captions as this decoder reads them. Applied twice, it gives the original."""
        return reverse_words(tokens) if self.backward else tokens

    def step_function(self, context: Context) -> Step:
        def step(tokens: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any, Extras]:
            hidden, state, extras = self.step(self.words.embed(tokens), context, state, None)
            logits = self.project(hidden)
            if context.get("offsets") is not None:
                logits += context["offsets"]
            return tf.nn.log_softmax(logits), state, extras

        return step

    def unroll(
        self,
        embedded: tf.Tensor,
        context: Context,
        noise: Noise | None,
        feed: Feed | None = None,
        real: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, Extras]:
        """Every step's hidden and extras, for inputs `[time, images, lanes, embedding]`.

        Where the mask `real` `[time, images, lanes]` is false, the results need not be right:
        each step finds the other lanes in `context["active"]`.
        """
        length, _, lanes, _ = shape_of(embedded)
        inputs = tf.TensorArray(embedded.dtype, length).unstack(embedded)
        state = self.start(context, lanes, length, noise)
        products = [
            part.step_product() for part in vars(self).values() if hasattr(part, "step_product")
        ]
        steps = None if real is None else ActiveSteps(real, products)

        def step(time: Any, word: tf.Tensor, state: Any, stacks: Any, noise: Noise | None) -> Any:
            active, stacks = (None, stacks) if steps is None else steps.take(time, stacks)
            return *self.step(word, {**context, "active": active}, state, noise), stacks

        # The first step stands outside the loop: it shows what the loop has to collect.
        stacks = [] if steps is None else steps.stacks
        hidden, state, extras, stacks = step(0, inputs.read(0), state, stacks, noise)
        collected = tf.nest.map_structure(
            lambda value: tf.TensorArray(value.dtype, length).write(0, value), (hidden, extras)
        )

        def advance(time: tf.Tensor, hidden: Any, state: Any, stacks: Any, collected: Any) -> Any:
            word = inputs.read(time)
            if feed is not None:
                word = feed(time, word, hidden)
            hidden, state, extras, stacks = step(
                time, word, state, stacks, noise and noise.at(time)
            )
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


def image_vector(features: tf.Tensor) -> tf.Tensor:
    """`[images, 2 * channels]`, for decoders without attention: the summary and the grid's mean."""
    return tf.concat([features[:, 0], tf.reduce_mean(features[:, 1:], axis=1)], axis=-1)
