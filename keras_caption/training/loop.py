"""`compile` and `fit` around the training step."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.data.features import damaged_records_error
from keras_caption.data.prepared import origin_of
from keras_caption.errors import CaptionError
from keras_caption.training.caption_scores import CaptionScores
from keras_caption.training.checkpoint import Checkpoint
from keras_caption.training.checks import check_dataset, check_fit
from keras_caption.training.conductor import Conductor
from keras_caption.training.memory import remember
from keras_caption.training.recipe import (
    SELF_CRITICAL_LEARNING_RATE,
    WEIGHT_DECAY,
    Recipe,
    arguments_from,
)
from keras_caption.training.reward import CiderReward
from keras_caption.training.schedules import ScheduledSampling
from keras_caption.training.step import VALIDATION_METRICS, TrainingStep


class TrainingLoop(TrainingStep):
    _default_learning_rate = 3e-3
    _default_sampling: ScheduledSampling | None = None

    def compile(  # type: ignore[override]
        self,
        optimizer: keras.Optimizer | str | None = None,
        *,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        label_smoothing: float = 0.1,
        scheduled_sampling: ScheduledSampling | bool | None = None,
        self_critical: bool = False,
        encoder_learning_rate: float | None = None,
        jit_compile: bool | str = False,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        auto_scale_loss: bool = True,
    ) -> None:
        """Chooses how `fit` trains. The loss is built in; the last four arguments are Keras's.

        Args:
            optimizer: By default AdamW, warmed up and decayed over the epochs given to `fit`.
            learning_rate: The default optimiser's peak rate.
            weight_decay: The default optimiser's; 0.1 by default.
            label_smoothing: The share of each target that is spread over all words.
            scheduled_sampling: A `ScheduledSampling`, or a bool. Only BLSTM-S has it by default.
            self_critical: Trains on the CIDEr-D of sampled captions. For a trained model.
            encoder_learning_rate: Fine-tunes the encoder too. For a trained model.
        """
        for name, value in (("learning_rate", learning_rate), ("weight_decay", weight_decay)):
            if optimizer is not None and value is not None:
                raise CaptionError(f"Give {name} to your optimizer, or leave the optimizer out.")
        if optimizer is None and learning_rate is None:
            learning_rate = self._usual_learning_rate(self_critical)
        if scheduled_sampling is None and not self_critical:
            scheduled_sampling = self._default_sampling
        sampling = ScheduledSampling() if scheduled_sampling is True else scheduled_sampling or None
        if weight_decay == WEIGHT_DECAY:  # To a checkpoint, it is the same run.
            weight_decay = None
        state = self._training
        state.recipe = Recipe(
            learning_rate,
            label_smoothing,
            sampling,
            self_critical,
            encoder_learning_rate,
            weight_decay,
        )
        with self._distribute_strategy.scope() if self._distribute_strategy else nullcontext():
            self._set_encoder_trainable(encoder_learning_rate is not None)
            super().compile(
                state.recipe.default_optimizer(state.clock) if optimizer is None else optimizer,
                # XLA compiles anew for each caption length, so it is never chosen unasked.
                jit_compile=jit_compile is True,
                run_eagerly=run_eagerly,
                steps_per_execution=steps_per_execution,
                auto_scale_loss=auto_scale_loss,
            )
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
            state.meters = {name: keras.metrics.Mean(name) for name in self._metric_names()}
            state.validation_meters = {n: keras.metrics.Mean(n) for n in VALIDATION_METRICS}

    def fit(  # type: ignore[override]
        self,
        x: tf.data.Dataset,
        y: None = None,
        batch_size: None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: list[keras.callbacks.Callback] | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Keras's `fit`, on a data set from `data.dataset("train", model)`."""
        self._assert_compile_called("fit")
        callbacks, streams = list(callbacks or ()), (x, kwargs.get("validation_data"))
        for dataset in streams[: 1 if streams[1] is None else 2]:
            check_dataset(self, dataset)
        check_fit(self, x, batch_size, callbacks)
        kwargs["shuffle"] = False  # The data set shuffles itself, and Keras would warn.
        checkpoints = [each for each in callbacks if isinstance(each, Checkpoint)]
        others = [each for each in callbacks if each not in checkpoints]
        others.sort(key=lambda each: not isinstance(each, CaptionScores))  # They may read its logs.
        try:
            for checkpoint in checkpoints:
                done = checkpoint._open(self, others, origin_of(x), epochs)
                kwargs["initial_epoch"] = max(done, kwargs.get("initial_epoch", 0))
            self._begin_run(x)
            ordered = [Conductor(x), *others, *checkpoints]
            history = super().fit(x, y, None, epochs, verbose, ordered, **kwargs)
            self._training.interrupted = False
            self._refresh_memory()
        except tf.errors.DataLossError:
            files = [file for origin in map(origin_of, streams) if origin for file in origin.files]
            raise damaged_records_error(files) from None
        finally:
            for checkpoint in checkpoints:
                checkpoint._close()
        return history

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        """Keras's `predict`: each best caption's token ids, for arrays of pixels or features."""
        if isinstance(getattr(x, "element_spec", None), dict):
            raise CaptionError(
                "A training data set reorders and pads its images, so its predictions would match "
                "no photo. Use model.caption(photos) or keras_caption.evaluate(model, data)."
            )
        return super().predict(x, *args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `evaluate`: the teacher-forced loss. `keras_caption.evaluate` scores captions."""
        self._training.validating = True
        try:
            return super().evaluate(*args, **kwargs)
        finally:
            self._training.validating = False

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        recipe = self._training.recipe
        optimizer = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        return {
            "optimizer": None if recipe.learning_rate else keras.optimizers.serialize(optimizer),
            "loss_scaled": optimizer is not self.optimizer,
            "jit_compile": bool(self.jit_compile),
            "recipe": recipe.as_arguments(),
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        if not config:
            return
        optimizer = config["optimizer"] and keras.optimizers.deserialize(config["optimizer"])
        arguments = arguments_from(config["recipe"])
        self.compile(
            optimizer, jit_compile=config["jit_compile"], auto_scale_loss=False, **arguments
        )
        if config["loss_scaled"]:
            self.optimizer = keras.optimizers.LossScaleOptimizer(self.optimizer)
            self.optimizer.build(self.trainable_variables)

    @contextmanager
    def _uncompiled(self) -> Iterator[None]:
        """Keras ignores `include_optimizer=False`, so the optimiser is hidden while it saves."""
        optimizer, compiled = getattr(self, "optimizer", None), self.compiled
        self.optimizer, self.compiled = None, False
        try:
            yield
        finally:
            self.optimizer, self.compiled = optimizer, compiled

    def _earlier_defaults(self) -> dict[str, Any]:
        """What the first release chose for the arguments that the user left out, if it differs."""
        return {}

    def _take_earlier_defaults(self, values: dict[str, Any]) -> None:
        """Given some of `_earlier_defaults`, to go on with a run that began with them."""

    def _usual_learning_rate(self, self_critical: bool) -> float:
        if self_critical:
            return SELF_CRITICAL_LEARNING_RATE
        state = self._training
        # Running an interrupted cell again must ask for the same run, though the weights moved.
        if state.interrupted and state.recipe.learning_rate:
            return state.recipe.learning_rate
        return self._default_learning_rate / (3 if self._is_trained() else 1)

    def _is_trained(self) -> bool:
        return bool(np.any(self.decoders[0].words.mean_output.numpy()))

    def _metric_names(self) -> list[str]:
        recipe = self._training.recipe
        if recipe.self_critical:
            return ["loss", "reward"]
        sampling = ["truth_rate"] if recipe.scheduled_sampling else []
        return [*VALIDATION_METRICS, *self.decoders[0].loss_names, *sampling]

    def _set_encoder_trainable(self, trainable: bool) -> None:
        if trainable and self.backbone is None:
            self.backbone = self._encoder.own_network(self._encoder.network().get_weights())
        if self.backbone is not None:
            self._encoder.set_trainable(trainable)

    def _begin_run(self, dataset: tf.data.Dataset) -> None:
        self._training.interrupted = True  # until `fit` says otherwise
        if origin := origin_of(dataset):
            self.metadata["trained_on"] = {
                "name": origin.manifest.source_name,
                "images": origin.images,
                "captions": origin.captions,
            }
            for decoder in self.decoders:
                decoder.detectors.switch_off(np.flatnonzero(origin.token_counts))
        if self._training.recipe.self_critical:
            self._prepare_rewards(dataset)

    def _prepare_rewards(self, dataset: tf.data.Dataset) -> None:
        batches = [batch["tokens"] for batch in dataset]
        self._training.rewards = [
            CiderReward(map(decoder.in_own_order, batches)) for decoder in self.decoders
        ]
        self.train_function = None  # It holds the last data set's word weights as constants.

    def _refresh_memory(self) -> None:
        """Done when the model is next saved, copied or left by `fit`, not after every epoch."""
        state = self._training
        dataset, state.unremembered = state.unremembered, None
        if dataset is not None:
            epoch, state.clock.epoch = state.clock.epoch, 0  # the same images after any restart
            remember(list(self.decoders), dataset, self._standardized)
            state.clock.epoch = epoch

    def _epoch_seed(self) -> int:
        return (self.seed << 24) + self._training.clock.epoch + 1

    def _is_calibrated(self) -> bool:
        return self.standardize.is_adapted() or self._is_trained()

    def _calibrate(self, features: np.ndarray, token_counts: np.ndarray) -> None:
        """A new model starts from standardised features and from the words' frequencies."""
        self.standardize.adapt(features)
        log_counts = np.log(token_counts + 1.0)
        for decoder in self.decoders:
            decoder.words.bias.assign(log_counts - log_counts.mean())
