"""Calls of Keras's methods that would otherwise train the wrong thing in silence, or crash."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras

from keras_caption.data.spec import DatasetSpec, provenances_of
from keras_caption.errors import CaptionError
from keras_caption.training.recipe import Recipe

_RATE_CALLBACKS = (keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler)


def check_compile(**keras_arguments: Any) -> None:
    for name, value in keras_arguments.items():
        if name not in ("loss", "loss_weights", "metrics", "weighted_metrics"):
            raise TypeError(f"compile() got an unexpected keyword argument {name!r}")
        if value:
            raise CaptionError(
                f"Leave {name} out: a captioner's loss is built in, and it is judged by the "
                "captions that it writes. Give fit the callback keras_caption.CaptionScores(data) "
                "for CIDEr and BLEU-4 after each epoch, or call keras_caption.evaluate."
            )


def check_batch(batch: Any, spec: DatasetSpec) -> None:
    """Of a batch, or of a data set's `element_spec`."""
    needed = "pixels" if spec.encoder.trainable else "tokens"
    if not isinstance(batch, dict) or needed not in batch:
        raise CaptionError(
            "This needs batches from data.dataset(split, model), made after model.compile(). For "
            "photos and captions in memory, data = keras_caption.prepare(zip(photos, captions))."
        )


def check_dataset(dataset: Any, spec: DatasetSpec) -> None:
    check_batch(getattr(dataset, "element_spec", None), spec)
    if any(each.owner is not spec.owner for each in provenances_of(dataset)):
        raise CaptionError(
            "The data set was made for another model, with that one's words and encoder. "
            "Call data.dataset(split, model) again with this one."
        )


def check_fit(
    recipe: Recipe,
    trained: bool,
    batch_size: int | None,
    callbacks: Sequence[keras.callbacks.Callback],
) -> None:
    if batch_size is not None:
        raise CaptionError("Give the batch size to data.dataset(split, model, batch_size=...).")
    if recipe.learning_rate and any(isinstance(each, _RATE_CALLBACKS) for each in callbacks):
        raise CaptionError(
            "The default optimiser has its own learning rate schedule. To set the rate from a "
            "callback, compile with your own, such as keras.optimizers.AdamW(1e-3)."
        )
    if recipe.self_critical and not trained:
        raise CaptionError("Self-critical training is a second phase. Fit the model plainly first.")


def check_unweighted(**arguments: Any) -> None:
    for name in ("y", "class_weight", "sample_weight"):
        if arguments.get(name) is not None:
            raise CaptionError(
                f"Leave {name} out: the data set holds the captions and their weights. To make "
                "some photos count for more, list them more than once."
            )


def check_predict(inputs: Any) -> None:
    if isinstance(getattr(inputs, "element_spec", None), dict):
        raise CaptionError(
            "A training data set reorders and pads its images, so its predictions would match "
            "no photo. Use model.caption(photos) or keras_caption.evaluate(model, data)."
        )


def check_learner(tied: bool, trained: bool) -> None:
    if not tied:
        raise CaptionError(
            "This model's output layer is not tied to its embedding, so it cannot learn single "
            "words. Fine-tune it with `train --from`, or train one without --untied-output."
        )
    if not trained:
        raise CaptionError("The model has not been trained. Fit it before teaching it new words.")
