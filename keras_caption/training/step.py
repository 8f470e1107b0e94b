"""One step of training or validation, for every architecture and on any number of replicas."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import keras
import tensorflow as tf

from keras_caption.data.stream import Batch, Workers
from keras_caption.layers.fusion import fused, worth_fusing
from keras_caption.training.recipe import Recipe
from keras_caption.training.reward import CiderReward
from keras_caption.training.schedules import Clock
from keras_caption.training.self_critical import self_critical_outcome
from keras_caption.training.strategies import sum_over_replicas, workers_of
from keras_caption.training.teacher_forcing import Outcome, likelihood_outcome, token_losses

VALIDATION_METRICS = ("loss", "cross_entropy")


@dataclasses.dataclass
class TrainingState:
    """Kept in a plain object, so that none of it goes into the model's file."""

    clock: Clock
    recipe: Recipe = Recipe()
    meters: dict[str, keras.metrics.Mean] = dataclasses.field(default_factory=dict)
    validation_meters: dict[str, keras.metrics.Mean] = dataclasses.field(default_factory=dict)
    rewards: list[CiderReward] = dataclasses.field(default_factory=list)
    validating: bool = False
    interrupted: bool = False
    unremembered: tf.data.Dataset | None = None  # what the weights were last trained on


class TrainingStep(keras.Model):
    """The captioner supplies `decoders`, `seed`, `backbone`, `_standardized` and `_record`."""

    optimizer: Any
    compiled: bool
    backbone: Any

    def __init__(self, **kwargs: Any):
        super().__init__(**kwargs)
        self._training = TrainingState(Clock())

    @property
    def metrics(self) -> list[keras.Metric]:
        state = self._training
        if state.validating:
            return list(state.validation_meters.values())
        return list(state.meters.values())

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        clock, recipe = self._training.clock, self._training.recipe
        noise, sampling = clock.noise(self.seed), recipe.scheduled_sampling
        truth_rate = sampling.rate(clock.progress()) if sampling else None
        static = bool(self.jit_compile)
        outcomes = []
        with tf.GradientTape() as tape:
            features = self._standardized(batch)
            for index, decoder in enumerate(self.decoders):
                tokens = decoder.in_own_order(batch["tokens"])
                if recipe.self_critical:
                    reward, search = self._training.rewards[index], self._record.search
                    outcome = self_critical_outcome(
                        decoder, features, tokens, reward, search, noise, tape, static
                    )
                else:
                    context = decoder.read(features, noise)
                    losses = token_losses(decoder, context, tokens, noise, truth_rate, static)
                    outcome = likelihood_outcome(decoder, losses, recipe.label_smoothing, True)
                outcomes.append(outcome)
            loss = tf.reduce_sum(batch["weight"] * tf.add_n([each.loss for each in outcomes]))
            loss = self.optimizer.scale_loss(loss)
        variables = self.trainable_variables
        sources = [variable.value for variable in variables]
        gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
        means = [] if recipe.self_critical else [each.reports["caption_mean"] for each in outcomes]
        gradients, means = sum_over_replicas([tf.convert_to_tensor(g) for g in gradients], means)
        self._apply(gradients, variables)
        for decoder, (total, count) in zip(self.decoders, means, strict=False):
            decoder.observe(tf.math.divide_no_nan(total, count))
        if truth_rate is not None:
            self._training.meters["truth_rate"].update_state(truth_rate)
        clock.tick()
        return self._report(outcomes)

    def test_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        features, outcomes = self._standardized(batch), []
        for decoder in self.decoders:
            context, tokens = decoder.read(features, None), decoder.in_own_order(batch["tokens"])
            losses = token_losses(decoder, context, tokens, static_shapes=bool(self.jit_compile))
            smoothing = self._training.recipe.label_smoothing
            outcomes.append(likelihood_outcome(decoder, losses, smoothing, training=False))
        return self._report(outcomes)

    def _apply(self, gradients: list[tf.Tensor], variables: list[keras.Variable]) -> None:
        """The encoder's own rate shrinks its update, which works with any one optimiser."""
        recipe = self._training.recipe
        if recipe.encoder_learning_rate is None:
            if self._fuses_optimizer():
                fused(lambda gradients: self.optimizer.apply(gradients, variables))(gradients)
            else:
                self.optimizer.apply(gradients, variables)
            return
        rate = recipe.learning_rate or self.optimizer.learning_rate
        ratio = tf.math.divide_no_nan(recipe.encoder_learning_rate, tf.cast(rate, tf.float32))
        before = [(variable, tf.identity(variable)) for variable in self.backbone.trainable_weights]
        self.optimizer.apply(gradients, variables)
        for variable, old in before:
            variable.assign(old + ratio * (variable - old))

    def _fuses_optimizer(self) -> bool:
        """Only our own optimiser, on one device, is known to compile."""
        ours = (
            self._training.recipe.learning_rate and type(self.optimizer) is keras.optimizers.AdamW
        )
        if not ours or tf.distribute.has_strategy() or tf.executing_eagerly():
            return False
        return worth_fusing(sum(math.prod(each.shape) for each in self.trainable_variables))

    def _report(self, outcomes: list[Outcome]) -> dict[str, tf.Tensor]:
        meters = {meter.name: meter for meter in self.metrics}
        for outcome in outcomes:
            for name, (total, count) in outcome.reports.items():
                if name in meters:
                    meters[name].update_state(tf.math.divide_no_nan(total, count), count)
        # Between workers, Keras averages each result along an axis that it has to have.
        shape = [1] if self._workers().count > 1 else []
        return {name: tf.reshape(meter.result(), shape) for name, meter in meters.items()}

    def _workers(self) -> Workers:
        return workers_of(self.distribute_strategy)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Everything is built already, and Keras's attempt fails between workers."""
