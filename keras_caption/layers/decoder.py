"""The step interface, against which training, search, pictures and exports are written once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from keras_caption.layers.features import Features
from keras_caption.layers.noise import Noise, dropout
from keras_caption.layers.shapes import shape_of
from keras_caption.layers.time_loop import Extras, Feed, run_steps
from keras_caption.layers.words import Words
from keras_caption.text.tokens import END, PAD

Context = dict[str, Any]  # tensors [images, ...], shared by an image's lanes and never tiled


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    channels: int
    locations: int  # the cells of the grid; 0 without one
    embedding: int
    units: int
    dropout: float
    tied: bool

    @property
    def vector(self) -> int:
        """The width of `Features.vector`."""
        return self.channels * (2 if self.locations else 1)


class Decoder(keras.Layer):
    """Subclasses define `read`, `start`, `step` and `readout`. `noise` is None outside training.

    A lane is one of an image's captions in training, and one of its beams in a search.
    """

    attends = False  # whether `step` returns the extra "attention", [images, lanes, locations]
    loss_names: tuple[str, ...] = ()  # the loss terms that are logged
    lanes_at_once = 512  # the most that a search holds in memory

    def __init__(self, sizes: Sizes, backward: bool = False):
        super().__init__()
        self.sizes = sizes
        self.backward = backward
        self.words = self.make_words()
        self.built = True

    def read(self, features: Features, noise: Noise | None) -> Context:
        """The work done once per image: a dict of tensors `[images, ...]`."""
        raise NotImplementedError

    def read_with_prompt(self, features: Features, prompt: str) -> Context:
        """As `read`, for a search. Only a language model has a use for the prompt."""
        return self.read(features, None)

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

    def make_words(self) -> Any:
        """The layer behind `embed` and `logits`: by default, one table for both."""
        return Words(self.sizes.vocabulary, self.sizes.embedding, self.sizes.tied)

    def embed(self, tokens: tf.Tensor) -> tf.Tensor:
        """Ids `[...]` to what `step` reads, `[..., embedding]`."""
        return self.words.embed(tokens)

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """What `readout` gives, to float32 `[..., vocabulary]`."""
        return self.words.logits(outputs)

    def cross_entropy(self, outputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Per token, the loss of `logits(outputs)`, and what label smoothing of 1 would add."""
        return self.words.cross_entropy(outputs, targets)

    def loss_terms(self, extras: Extras, losses: tf.Tensor, mask: tf.Tensor) -> Extras:
        """Further losses `[images, lanes]`, from arguments with a leading time axis."""
        return {}

    def observe(self, mean_loss: tf.Tensor) -> None:
        """Told after each training step the captions' mean loss per word, over all replicas."""

    def dropout(self, values: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        """Dropout at the model's rate, which repeats when a run is resumed."""
        return dropout(values, self.sizes.dropout, noise)

    def project(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.logits(self.readout(hidden, None))

    def in_own_order(self, tokens: tf.Tensor) -> tf.Tensor:
        """Captions as this decoder reads them. Applied twice, it gives the original."""
        return reverse_words(tokens) if self.backward else tokens

    def unroll(
        self,
        embedded: tf.Tensor,
        context: Context,
        noise: Noise | None,
        feed: Feed | None = None,
        real: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, Extras]:
        """Every step's hidden and extras, for inputs `[time, images, lanes, embedding]`.

        Where the mask `real` `[time, images, lanes]` is false, the results need not be right.
        """
        length, _, lanes, _ = shape_of(embedded)

        def step(word: tf.Tensor, state: Any, noise: Noise | None) -> Any:
            return self.step(word, context, state, noise)

        state = self.start(context, lanes, length, noise)
        return run_steps(step, state, embedded, noise, feed, real)

    def build_by_one_step(self) -> None:
        """Stock Keras layers make their weights when they are first called."""
        sizes = self.sizes
        packed = tf.zeros([1, 1 + sizes.locations, sizes.channels], self.compute_dtype)
        context, word = self.read(Features.unpack(packed), None), self.embed([[PAD]])
        self.readout(self.step(word, context, self.start(context, 1, 1, None), None)[0], None)


def reverse_words(tokens: tf.Tensor) -> tf.Tensor:
    """Each caption's words in the opposite order, with `END` and padding still behind them."""
    length = shape_of(tokens)[-1]
    rows = tf.reshape(tokens, [-1, length])
    words = tf.reduce_sum(tf.cast((rows != PAD) & (rows != END), tf.int32), axis=1)
    return tf.reshape(tf.reverse_sequence(rows, words, seq_axis=1), shape_of(tokens))
