"""The callback that `fit` always adds."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.errors import CaptionError

_GUESSED_STEPS = 100  # for the first epoch of a data set that does not know its length
_STEPS_BETWEEN_CHECKS = 50


class Conductor(keras.callbacks.Callback):
    """Runs before all other callbacks: sets the clock, and stops before bad weights are saved."""

    def __init__(self, dataset: tf.data.Dataset):
        super().__init__()
        self._dataset = dataset
        self._steps_seen = _GUESSED_STEPS

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        steps = self.params["steps"] or self._steps_seen
        self.model._training.clock.begin_epoch(epoch, self.params["epochs"], steps)
        self.model.metadata.pop("scores", None)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps_seen = batch + 1
        self.model._training.unremembered = self._dataset
        if batch % _STEPS_BETWEEN_CHECKS == 0 and not math.isfinite(logs["loss"]):
            self._stop()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not all(np.isfinite(weight.numpy()).all() for weight in self.model.trainable_weights):
            self._stop()
        if not math.isfinite(logs["loss"]):
            self._stop()

    def on_train_end(self, logs: Any = None) -> None:
        self.model._training.unremembered = self._dataset  # A callback may restore older weights.

    def _stop(self) -> None:
        self.model._training.unremembered = None
        raise CaptionError(
            f"The loss is NaN or infinite in epoch {self.model._training.clock.epoch + 1}. What "
            "earlier epochs saved is untouched. Start a run in a new folder, with a "
            "lower learning rate or in float32."
        )
