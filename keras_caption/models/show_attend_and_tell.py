"""Show, Attend and Tell (Xu et al. 2015), with soft and with hard attention."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from keras_caption.encoders.encoder import Encoder
from keras_caption.encoders.registry import DEFAULT_ENCODER
from keras_caption.errors import CaptionError
from keras_caption.layers.attention import AdditiveAttention, weighted_sum
from keras_caption.layers.cells import FusedLSTMCell
from keras_caption.layers.decoder import Context, Decoder, Extras, Sizes
from keras_caption.layers.features import Features
from keras_caption.layers.linear import Linear
from keras_caption.layers.noise import Noise, dropout
from keras_caption.layers.shapes import per_lane, shape_of
from keras_caption.models.captioner import Captioner
from keras_caption.text.vocabulary import Vocabulary

State = dict[str, Any]


class AttentionDecoder(Decoder):
    """What both kinds of attention share. They differ in `look` and in their loss terms."""

    attends = True

    def __init__(self, sizes: Sizes, attention_dim: int):
        super().__init__(sizes)
        width = sizes.embedding
        self.location = Linear(sizes.channels, width)
        self.whole = Linear(sizes.channels, width)
        self.initial_state = Linear(width, 2 * sizes.units)
        self.attention = AdditiveAttention(width, sizes.units, attention_dim)
        self.gate = Linear(sizes.units, 1)
        self.cell = FusedLSTMCell(2 * width, sizes.units)
        self.deep_output = Linear(sizes.units + width, width)

    def read(self, features: Features, noise: Noise | None) -> Context:
        summary, grid = (dropout(part, self.sizes.dropout / 2, noise) for part in features)
        annotations = tf.nn.relu(self.location(grid))
        # Each a_i also carries the encoder's summary, which a grid alone would leave unused.
        values = annotations + self.whole(summary)[:, None]
        return {"values": values, "keys": self.attention.keys(annotations)}

    def start(self, context: Context, lanes: int, length: Any, noise: Noise | None) -> State:
        initial = tf.tanh(self.initial_state(tf.reduce_mean(context["values"], axis=1)))
        return {"lstm": tuple(tf.split(per_lane(initial, lanes), 2, axis=-1))}

    def step(
        self, embedded: tf.Tensor, context: Context, state: State, noise: Noise | None
    ) -> tuple[tf.Tensor, State, Extras]:
        previous = state["lstm"][0]
        logits = self.attention(context["keys"], previous)
        weights, extras = self.look(logits, context, state, noise)
        attended = weighted_sum(weights, context["values"])
        attended *= tf.sigmoid(self.gate(previous))
        lstm = self.cell([embedded, attended], state["lstm"])
        return tf.concat([embedded, lstm[0], attended], axis=-1), {**state, "lstm": lstm}, extras

    def look(
        self, logits: tf.Tensor, context: Context, state: State, noise: Noise | None
    ) -> tuple[tf.Tensor, Extras]:
        """The weight of each location in the context vector, and the step's extras."""
        raise NotImplementedError

    def readout(self, hidden: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        width = self.sizes.embedding
        embedded, rest = tf.split(hidden, [width, self.sizes.units + width], axis=-1)
        # The word enters at the embedding's own scale, not at that of the LSTM's input.
        word = embedded * (1 / self.words.input_scale)
        return self.dropout(tf.tanh(word + self.deep_output(self.dropout(rest, noise))), noise)


class SoftAttentionDecoder(AttentionDecoder):
    loss_names = ("attention_penalty",)

    def __init__(self, sizes: Sizes, attention_dim: int, penalty_weight: float):
        super().__init__(sizes, attention_dim)
        self.penalty_weight = penalty_weight

    def look(
        self, logits: tf.Tensor, context: Context, state: State, noise: Noise | None
    ) -> tuple[tf.Tensor, Extras]:
        weights = tf.nn.softmax(logits)
        return weights, {"attention": weights}

    def loss_terms(self, extras: Extras, losses: tf.Tensor, mask: tf.Tensor) -> Extras:
        """The doubly stochastic penalty, aimed at T/L, not 1: same gradients, but it can be 0."""
        received = tf.reduce_sum(extras["attention"] * mask[..., None], axis=0)
        fair_share = tf.reduce_sum(mask, axis=0)[..., None] / self.sizes.locations
        penalty = tf.reduce_sum(tf.square(fair_share - received), axis=-1)
        return {"attention_penalty": self.penalty_weight * penalty}


class HardAttentionDecoder(AttentionDecoder):
    loss_names = ("entropy_bonus",)
    soft_probability = 0.5

    def __init__(
        self, sizes: Sizes, attention_dim: int, reinforce_weight: float, entropy_weight: float
    ):
        super().__init__(sizes, attention_dim)
        self.reinforce_weight, self.entropy_weight = reinforce_weight, entropy_weight
        self.baseline = self.add_weight((), "zeros", trainable=False, name="baseline")

    def start(self, context: Context, lanes: int, length: Any, noise: Noise | None) -> State:
        state = super().start(context, lanes, length, noise)
        if noise is not None:
            coins = noise.uniform([shape_of(context["values"])[0], lanes])
            state["samples"] = coins >= self.soft_probability
        return state

    def look(
        self, logits: tf.Tensor, context: Context, state: State, noise: Noise | None
    ) -> tuple[tf.Tensor, Extras]:
        weights = tf.nn.softmax(logits)
        if noise is None:
            if context.get("likeliest_location"):
                weights = tf.one_hot(tf.argmax(logits, -1, tf.int32), self.sizes.locations)
            return weights, {"attention": weights}
        log_weights = tf.nn.log_softmax(logits)
        spot = tf.one_hot(noise.choose(weights), self.sizes.locations)
        samples = state["samples"]
        return tf.where(samples[..., None], spot, weights), {
            "log_choice": tf.where(samples, tf.reduce_sum(spot * log_weights, axis=-1), 0.0),
            "entropy": -tf.reduce_sum(weights * log_weights, axis=-1),
        }

    def loss_terms(self, extras: Extras, losses: tf.Tensor, mask: tf.Tensor) -> Extras:
        words = tf.maximum(tf.reduce_sum(mask, axis=0), 1.0)
        surprise = tf.stop_gradient(tf.reduce_sum(losses, axis=0) / words - self.baseline)
        log_choices = tf.reduce_sum(extras["log_choice"] * mask, axis=0)
        # Only its gradient means anything, so the term is kept out of the loss's value.
        log_choices -= tf.stop_gradient(log_choices)
        return {
            "reinforce": self.reinforce_weight * surprise * log_choices,
            "entropy_bonus": -self.entropy_weight * tf.reduce_sum(extras["entropy"] * mask, axis=0),
        }

    def observe(self, mean_loss: tf.Tensor) -> None:
        self.baseline.assign(0.9 * self.baseline + 0.1 * mean_loss)


@keras.saving.register_keras_serializable("keras_caption")
class ShowAttendAndTell(Captioner):
    """An LSTM that looks at a part of the image for each word.

    Args:
        attention: `"soft"` averages the locations; `"hard"` draws one.
        attention_dim: The width of the attention network.
        penalty_weight: Of soft attention's doubly stochastic penalty.
        reinforce_weight: Of hard attention's REINFORCE term. With more, its noise drowns the
            attention's gradient.
        entropy_weight: Of hard attention's entropy bonus. With more, the attention stays even.
        **kwargs: See `Captioner`.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        encoder: str | Encoder = DEFAULT_ENCODER,
        *,
        attention: str = "soft",
        attention_dim: int = 64,
        penalty_weight: float = 0.05,
        reinforce_weight: float = 0.1,
        entropy_weight: float = 0.001,
        **kwargs: Any,
    ):
        if attention not in ("soft", "hard"):
            raise CaptionError(f"attention must be 'soft' or 'hard', but is {attention!r}.")
        options: dict[str, Any] = {
            "attention": attention,
            "attention_dim": attention_dim,
            "penalty_weight": penalty_weight,
            "reinforce_weight": reinforce_weight,
            "entropy_weight": entropy_weight,
        }
        super().__init__(vocabulary, encoder, **options, **kwargs)
        self.architecture = attention

    def make_decoders(self, sizes: Sizes, **options: Any) -> list[Decoder]:
        if not sizes.locations:
            raise CaptionError(
                "Show, Attend and Tell looks at a grid, and here is only a summary of each image. "
                "Choose the architecture transformer, nic, blstm or mrnn, or features with a grid."
            )
        width = options["attention_dim"]
        if options["attention"] == "soft":
            return [SoftAttentionDecoder(sizes, width, options["penalty_weight"])]
        weights = options["reinforce_weight"], options["entropy_weight"]
        return [HardAttentionDecoder(sizes, width, *weights)]
