"""What happens around Keras's loop in one call of `fit`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.data.feature_cache import damaged_records_error
from keras_caption.data.origin import origins_of
from keras_caption.decoding.settings import check_whole_number
from keras_caption.errors import CaptionError
from keras_caption.models.caption_scores import CaptionScores
from keras_caption.models.checkpoint import Checkpoint
from keras_caption.models.run_settings import run_settings
from keras_caption.training.measuring import Measurer, is_trained

_GUESSED_STEPS = 100  # for the first epoch of a data set that does not know its length
_STEPS_BETWEEN_CHECKS = 50


class FitRun(keras.callbacks.Callback):
    """Runs before all other callbacks, so that whatever they save is measured and finite.

    Attributes:
        callbacks: All of the run's, in the order in which they must be called.
    """

    def __init__(
        self,
        model: keras.Model,
        dataset: tf.data.Dataset,
        callbacks: Sequence[keras.callbacks.Callback],
    ):
        super().__init__()
        self.set_model(model)
        self._dataset, self._origins = dataset, origins_of(dataset)
        self._measurer = Measurer(
            dataset, model.encoder, model.vocabulary, model.standardize, model.decoders
        )
        self._checkpoints = [each for each in callbacks if isinstance(each, Checkpoint)]
        self._others = [each for each in callbacks if each not in self._checkpoints]
        # The others may read its logs.
        self._others.sort(key=lambda each: not isinstance(each, CaptionScores))
        self.callbacks = [self, *self._others, *self._checkpoints]
        self._steps_seen, self._unmeasured = _GUESSED_STEPS, False

    @contextmanager
    def running(self, validation: tf.data.Dataset | None, **params: Any) -> Iterator[int]:
        """Yields how many epochs a checkpoint has done already."""
        check_whole_number("epochs", params["epochs"], 0, tf.int32.max)
        try:
            with ExitStack() as held:
                settings = (
                    run_settings(self.model, self._dataset, params) if self._checkpoints else {}
                )
                done = [
                    held.enter_context(checkpoint.opened(self.model, self._others, settings))
                    for checkpoint in self._checkpoints
                ]
                self._begin()
                yield max(done, default=0)
            self.model.clock.interrupted = False
            self._measure()  # A callback may have restored older weights.
        except KeyboardInterrupt:
            # Encoding a sample anew would keep a user waiting who has asked to stop.
            if self._unmeasured and not self.model.encoder.trainable:
                self._measure()
            raise
        except tf.errors.DataLossError:
            origins = [*self._origins, *origins_of(validation)]
            raise damaged_records_error(file for each in origins for file in each.files) from None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        steps = self.params["steps"] or self._steps_seen
        self.model.clock.begin_epoch(epoch, self.params["epochs"], steps)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps_seen, first = batch + 1, not self._unmeasured
        if batch % _STEPS_BETWEEN_CHECKS == 0 and not math.isfinite(logs["loss"]):
            self._stop()
        if first and not is_trained(self.model.decoders):
            self._measure()
        self._unmeasured = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        weights = (weight.numpy() for weight in self.model.trainable_weights)
        if not math.isfinite(logs["loss"]) or not all(np.isfinite(each).all() for each in weights):
            self._stop()
        self._measure()

    def _begin(self) -> None:
        model = self.model
        model.clock.interrupted = True  # until the run has ended
        model.metadata.pop("scores", None)
        model.generator.calibration = None  # It holds only for the weights that it was fitted on.
        if not model.is_adapted():
            self._measurer.adapt()
        if self._origins:
            model.metadata["trained_on"] = {
                "name": ", ".join(dict.fromkeys(origin.name for origin in self._origins)),
                "images": sum(origin.images for origin in self._origins),
                "captions": sum(origin.captions for origin in self._origins),
            }
            model.blueprint.record_training(
                (text for origin in self._origins for scene in origin.scenes for text in scene),
                (photo for origin in self._origins for photo in origin.photos()),
            )
            trained_words = np.flatnonzero(sum(origin.token_counts for origin in self._origins))
            for decoder in model.decoders:
                decoder.detectors.switch_off(trained_words)
        if model.objective.prepare(self._dataset, model.generator.defaults):
            model.train_function = None

    def _measure(self) -> None:
        self._measurer.remember()
        self._unmeasured = False

    def _stop(self) -> None:
        raise CaptionError(
            f"The loss is NaN or infinite in epoch {self.model.clock.epoch + 1}. What earlier "
            "epochs saved is untouched. Start a run in a new folder, with a lower learning rate "
            "or in float32."
        )
