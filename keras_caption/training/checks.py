"""Mistakes in a call of `fit` that would otherwise train the wrong thing in silence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_caption.data.prepared import origin_of
from keras_caption.errors import CaptionError

_RATE_CALLBACKS = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)


def check_dataset(model: keras.Model, dataset: Any) -> None:
    spec = getattr(dataset, "element_spec", None)
    needed = "pixels" if model._encoder.trainable else "tokens"
    if not isinstance(spec, dict) or needed not in spec:
        raise CaptionError(
            "This needs a data set from data.dataset(split, model), made after model.compile()."
        )
    origin = origin_of(dataset)
    if origin and origin.model is not model:
        raise CaptionError(
            "The data set was made for another model, with that one's words and encoder. "
            "Call data.dataset(split, model) again with this one."
        )


def check_fit(
    model: keras.Model,
    dataset: tf.data.Dataset,
    batch_size: int | None,
    callbacks: Sequence[keras.callbacks.Callback],
) -> None:
    recipe = model._training.recipe
    if batch_size is not None:
        raise CaptionError("Give the batch size to data.dataset(split, model, batch_size=...).")
    if recipe.learning_rate and any(isinstance(each, _RATE_CALLBACKS) for each in callbacks):
        raise CaptionError(
            "The default optimiser has its own learning rate schedule. To set the rate from a "
            "callback, compile with your own, such as keras.optimizers.AdamW(1e-3)."
        )
    if recipe.self_critical and not model._is_trained():
        raise CaptionError("Self-critical training is a second phase. Fit the model plainly first.")
    if recipe.self_critical and dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise CaptionError("Self-critical training reads all captions first, so do not repeat().")
