"""What `compile` was told, and the optimiser that follows from it."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import keras

from keras_caption.errors import CaptionError
from keras_caption.training.optimizer import AdamW
from keras_caption.training.schedules import Clock, ScheduledSampling, WarmUpCosine

SELF_CRITICAL_LEARNING_RATE = 1e-4
WEIGHT_DECAY = 0.1

_CLIP_NORM = 1.0


@dataclasses.dataclass(frozen=True)
class Recipe:
    learning_rate: float | None = None  # the default optimiser's peak; None with the user's own
    label_smoothing: float = 0.0
    scheduled_sampling: ScheduledSampling | None = None
    self_critical: bool = False
    encoder_learning_rate: float | None = None
    weight_decay: float | None = None  # the default optimiser's; None is WEIGHT_DECAY

    def __post_init__(self) -> None:
        for name in ("learning_rate", "encoder_learning_rate"):
            rate = getattr(self, name)
            if rate is not None and not 0 < rate < math.inf:
                raise CaptionError(f"{name} must be above 0, but is {rate}.")
        if self.weight_decay is not None and not 0 <= self.weight_decay < math.inf:
            raise CaptionError(f"weight_decay must be 0 or more, but is {self.weight_decay}.")
        if not 0 <= self.label_smoothing < 1:
            raise CaptionError(
                f"label_smoothing must be at least 0 and below 1, but is {self.label_smoothing}."
            )
        if self.self_critical and self.scheduled_sampling:
            raise CaptionError("Self-critical training already feeds the model its own samples.")

    @classmethod
    def of_arguments(cls, usual_rate: float, own_optimizer: bool, **given: Any) -> Recipe:
        """From `compile`'s arguments, once `scheduled_sampling` has its default."""
        for name in ("learning_rate", "weight_decay"):
            if own_optimizer and given[name] is not None:
                raise CaptionError(f"Give {name} to your optimizer, or leave the optimizer out.")
        if not own_optimizer and given["learning_rate"] is None:
            given["learning_rate"] = usual_rate
        sampling = given["scheduled_sampling"]
        given["scheduled_sampling"] = ScheduledSampling() if sampling is True else sampling or None
        if given["weight_decay"] == WEIGHT_DECAY:  # To a checkpoint, it is the same run.
            given["weight_decay"] = None
        return cls(**given)

    def default_optimizer(self, clock: Clock) -> keras.Optimizer:
        assert self.learning_rate is not None
        optimizer = AdamW(
            WarmUpCosine(self.learning_rate, clock),
            weight_decay=WEIGHT_DECAY if self.weight_decay is None else self.weight_decay,
            beta_2=0.99,
            global_clipnorm=_CLIP_NORM,
        )
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
        return optimizer

    def as_arguments(self) -> dict[str, Any]:
        """JSON for `compile`'s arguments; `arguments_from` undoes it."""
        return dataclasses.asdict(self)


def arguments_from(stored: dict[str, Any]) -> dict[str, Any]:
    sampling = stored["scheduled_sampling"]
    return {**stored, "scheduled_sampling": ScheduledSampling(**sampling) if sampling else False}
