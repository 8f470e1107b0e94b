"""Rates that follow the run's progress, from 0 to 1, so that they suit any amount of data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.layers.noise import Noise

SCHEDULES = ("linear", "exponential", "inverse-sigmoid")

_WARM_UP = 0.04
_SIGMOID_STEEPNESS = 10.0


class Clock:
    """Where the run stands. `fit` sets it at each epoch, so a restart needs to store nothing."""

    def __init__(self) -> None:
        self.epoch = 0
        self.interrupted = False  # whether the last run broke off
        # Epoch, step, epochs, steps. A GPU would keep int32 on the host, where XLA cannot read it.
        self._values = tf.Variable([0, 0, 1, 1], trainable=False, dtype=tf.int64)

    def begin_epoch(self, epoch: int, epochs: int, steps: int) -> None:
        self.epoch = epoch
        self._values.assign([epoch, 0, epochs, steps])

    def hold_at_peak(self) -> None:
        """For single steps outside `fit`, which belong to no run of a known length."""
        _, step, _, _ = self._values.numpy()
        self._values.assign([1, step, round(2 / _WARM_UP), 1])

    def epoch_seed(self, seed: int) -> int:
        """For the order of the data."""
        return (seed << 24) + self.epoch + 1

    def tick(self) -> None:
        self._values.assign_add([0, 1, 0, 0])

    def progress(self) -> tf.Tensor:
        epoch, step, epochs, steps = tf.unstack(tf.cast(self._values, tf.float32))
        return (epoch + tf.minimum((step + 0.5) / steps, 1.0)) / epochs

    def noise(self, seed: int) -> Noise:
        """Different for every seed, epoch, step and replica."""
        epoch, step, _, _ = tf.unstack(tf.cast(self._values, tf.int32))
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)
        first, second = np.random.default_rng(seed).integers(2**29, size=2).tolist()
        return Noise(tf.stack([first + epoch * 2**20 + step, second + replica * 2**20]))


class WarmUpCosine(keras.optimizers.schedules.LearningRateSchedule):
    """The default learning rate: a short rise to the peak, then half a cosine down to zero."""

    def __init__(self, peak: float, clock: Clock):
        self.peak, self._clock = peak, clock

    def __call__(self, step: Any) -> tf.Tensor:
        progress = self._clock.progress()
        decay = 0.5 + 0.5 * tf.cos(math.pi * progress)
        return self.peak * tf.minimum(progress / _WARM_UP, 1.0) * decay

    def get_config(self) -> dict[str, float]:
        return {"peak": self.peak}


@dataclass(frozen=True)
class ScheduledSampling:
    """Feeds the model its own samples in place of some true words (Bengio et al. 2015).

    Args:
        schedule: `"linear"`, `"exponential"` or `"inverse-sigmoid"`.
        final_rate: The share of true words at the end. It starts at 1, plain teacher forcing.
        start: The fraction of the run at which the rate starts to fall.
        end: The fraction of the run at which it reaches `final_rate`.
    """

    schedule: str = "linear"
    final_rate: float = 0.75
    start: float = 0.0
    end: float = 1.0

    def __post_init__(self) -> None:
        if self.schedule not in SCHEDULES:
            raise CaptionError(f"schedule must be one of {SCHEDULES}, but is {self.schedule!r}.")
        if not 0 <= self.final_rate <= 1:
            raise CaptionError(f"final_rate must be from 0 to 1, but is {self.final_rate}.")
        if not 0 <= self.start < self.end <= 1:
            raise CaptionError(
                f"start and end are fractions of the run, with start below end, "
                f"but are {self.start} and {self.end}."
            )

    def rate(self, progress: tf.Tensor | float) -> tf.Tensor:
        """The probability of feeding the true word at this fraction of the run."""
        part = tf.clip_by_value((progress - self.start) / (self.end - self.start), 0.0, 1.0)
        if self.schedule == "exponential":
            return tf.pow(float(self.final_rate), part)
        if self.schedule == "inverse-sigmoid":
            # k / (k + exp(i / k)), stretched so that it starts at 1 and ends at the final rate.
            low, high = (1 / (1 + math.exp(s * _SIGMOID_STEEPNESS / 2)) for s in (1, -1))
            part = (tf.sigmoid(_SIGMOID_STEEPNESS * (part - 0.5)) - low) / (high - low)
        return 1 - (1 - self.final_rate) * part
