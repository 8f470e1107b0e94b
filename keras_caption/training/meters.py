"""The running means that `fit` and `evaluate` log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras
import tensorflow as tf

from keras_caption.training.objectives import VALIDATION_METRICS
from keras_caption.training.teacher_forcing import Outcome


class Meters:
    """A plain object, so that none of it goes into the model's file."""

    def __init__(self, training_names: Sequence[str] = (), between_workers: bool = False):
        self.current = [keras.metrics.Mean(name) for name in training_names]
        self._validation = [keras.metrics.Mean(n) for n in VALIDATION_METRICS if training_names]
        # Between workers, Keras averages each result along an axis that it has to have.
        self._shape = [1] if between_workers else []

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
        return {name: tf.reshape(meter.result(), self._shape) for name, meter in meters.items()}
