"""What a step of training minimises for one decoder, and the running means that it logs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import keras
import tensorflow as tf

from keras_caption.decoding.settings import SearchSettings
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.layers.noise import Noise
from keras_caption.training.recipe import Recipe
from keras_caption.training.schedules import Clock
from keras_caption.training.self_critical import CiderReward, self_critical_outcome
from keras_caption.training.teacher_forcing import Outcome, likelihood_outcome, token_losses

VALIDATION_METRICS = ("loss", "cross_entropy")


class Inputs(NamedTuple):
    features: Features
    tokens: tf.Tensor  # [images, lanes, time], in reading order
    static_shapes: bool  # for XLA


class Objective(Protocol):
    metric_names: Sequence[str]

    def prepare(self, dataset: tf.data.Dataset, search: SearchSettings) -> bool:
        """Reads what it needs of a run's data, and says whether the step must be traced again."""

    def outcome(
        self, decoder: Decoder, inputs: Inputs, noise: Noise, tape: tf.GradientTape
    ) -> Outcome: ...


def objective_of(recipe: Recipe, decoders: Sequence[Decoder], clock: Clock) -> Objective:
    if recipe.self_critical:
        return SelfCritical(decoders)
    return CrossEntropy(recipe, decoders[0].loss_names, clock)


class CrossEntropy:
    def __init__(self, recipe: Recipe, loss_names: Sequence[str], clock: Clock):
        self._smoothing, self._sampling = recipe.label_smoothing, recipe.scheduled_sampling
        self._clock = clock
        sampling_names = ["truth_rate"] if self._sampling else []
        self.metric_names: Sequence[str] = [*VALIDATION_METRICS, *loss_names, *sampling_names]

    def prepare(self, dataset: tf.data.Dataset, search: SearchSettings) -> bool:
        return False

    def outcome(
        self, decoder: Decoder, inputs: Inputs, noise: Noise, tape: tf.GradientTape
    ) -> Outcome:
        truth_rate = self._sampling.rate(self._clock.progress()) if self._sampling else None
        context, tokens = decoder.read(inputs.features, noise), decoder.in_own_order(inputs.tokens)
        losses = token_losses(decoder, context, tokens, noise, truth_rate, inputs.static_shapes)
        outcome = likelihood_outcome(decoder, losses, self._smoothing, training=True)
        if truth_rate is not None:
            outcome.reports["truth_rate"] = (truth_rate, tf.constant(1.0))
        return outcome


class SelfCritical:
    metric_names: Sequence[str] = ("loss", "reward")

    def __init__(self, decoders: Sequence[Decoder]):
        self._decoders = list(decoders)
        self._rewards: dict[Decoder, CiderReward] = {}
        self._search = SearchSettings()

    def prepare(self, dataset: tf.data.Dataset, search: SearchSettings) -> bool:
        if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise CaptionError(
                "Self-critical training reads all captions first, so do not repeat()."
            )
        batches = [batch["tokens"] for batch in dataset]
        self._rewards = {d: CiderReward(map(d.in_own_order, batches)) for d in self._decoders}
        self._search = search
        return True  # A traced step holds the last data set's word weights as constants.

    def outcome(
        self, decoder: Decoder, inputs: Inputs, noise: Noise, tape: tf.GradientTape
    ) -> Outcome:
        if not self._rewards:
            raise CaptionError("Self-critical training weighs words by a whole data set. Use fit.")
        references, reward = decoder.in_own_order(inputs.tokens), self._rewards[decoder]
        return self_critical_outcome(
            decoder,
            inputs.features,
            references,
            reward,
            self._search,
            noise,
            tape,
            inputs.static_shapes,
        )


def validation_outcome(decoder: Decoder, inputs: Inputs, label_smoothing: float) -> Outcome:
    context, tokens = decoder.read(inputs.features, None), decoder.in_own_order(inputs.tokens)
    losses = token_losses(decoder, context, tokens, static_shapes=inputs.static_shapes)
    return likelihood_outcome(decoder, losses, label_smoothing, training=False)


class Meters:
    """A plain object, so that none of it goes into the model's file."""

    def __init__(self, training_names: Sequence[str] = ()):
        self.current = [keras.metrics.Mean(name) for name in training_names]
        self._validation = [keras.metrics.Mean(n) for n in VALIDATION_METRICS if training_names]

    @contextmanager
    def validating(self) -> Iterator[None]:
        training, self.current = self.current, self._validation
        try:
            yield
        finally:
            self.current = training

    def report(self, outcomes: Sequence[Outcome]) -> dict[str, tf.Tensor]:
        meters = {meter.name: meter for meter in self.current}
        for outcome in outcomes:
            for name, (total, count) in outcome.reports.items():
                if name in meters:
                    meters[name].update_state(tf.math.divide_no_nan(total, count), count)
        return {name: meter.result() for name, meter in meters.items()}
