"""What happens around Keras's loop in one call of `fit`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.data.feature_cache import damaged_records_error
from keras_caption.data.spec import is_as_made, provenances_of
from keras_caption.decoding.repeats import allow_repeats
from keras_caption.decoding.settings import check_whole_number
from keras_caption.errors import CaptionError
from keras_caption.training.measuring import Measurer, is_trained
from keras_caption.training.strategies import workers_of

_GUESSED_STEPS = 100  # for the first epoch of a data set that does not know its length
_STEPS_BETWEEN_CHECKS = 50


class ScoringCallback(keras.callbacks.Callback):
    """`fit` calls it before the user's other callbacks, which may read its logs."""


class ResumingCallback(keras.callbacks.Callback):
    """`fit` calls it last, and opens it around the run."""

    def opened(self, run: FitRun, epochs: int) -> AbstractContextManager[int]:
        """Yields how many of the epochs need no training."""
        raise NotImplementedError


class FitRun(keras.callbacks.Callback):
    """Runs before all other callbacks, so that whatever they save is measured and finite.

    Attributes:
        others: The user's callbacks, except those that resume.
        callbacks: All of the run's, in the order in which they must be called.
    """

    def __init__(
        self,
        model: keras.Model,
        dataset: tf.data.Dataset,
        callbacks: Sequence[keras.callbacks.Callback],
        steps_per_epoch: int | None,
    ):
        super().__init__()
        self.set_model(model)
        self.dataset, self.steps_per_epoch = dataset, steps_per_epoch
        self.provenances = provenances_of(dataset)
        self._measurer = Measurer(dataset, model.encoder, model.generator)
        self._captions_recorded = 0
        self._resuming = [each for each in callbacks if isinstance(each, ResumingCallback)]
        self.others = [each for each in callbacks if each not in self._resuming]
        self.others.sort(key=lambda each: not isinstance(each, ScoringCallback))
        self.callbacks = [self, *self.others, *self._resuming]
        self._steps_seen, self._unmeasured = _GUESSED_STEPS, False

    @contextmanager
    def running(self, validation: tf.data.Dataset | None, epochs: int) -> Iterator[int]:
        """Yields how many epochs a checkpoint has done already."""
        check_whole_number("epochs", epochs, 0, tf.int32.max)
        try:
            with ExitStack() as held:
                opened = [held.enter_context(each.opened(self, epochs)) for each in self._resuming]
                done = max(opened, default=0)
                self._begin()
                self._start_recording(resumed=done > 0)
                yield done
            self.model.clock.interrupted = False
            self._measure()  # A callback may have restored older weights.
        except KeyboardInterrupt:
            self._record()
            # Encoding a sample anew would keep a user waiting who has asked to stop.
            if self._unmeasured and not self.model.encoder.trainable:
                self._measure()
            raise
        except tf.errors.DataLossError:
            read = [*self.provenances, *provenances_of(validation)]
            raise damaged_records_error(file for each in read for file in each.files) from None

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
        self._record()
        self._measure()

    def _begin(self) -> None:
        model = self.model
        model.clock.interrupted = True  # until the run has ended
        model.metadata.pop("scores", None)
        model.generator.stages.doubt_confidence()
        if not model.is_adapted():
            self._measurer.adapt()
        if model.rehearsal:
            model.rehearsal.catch_up(model.generator)
        if self.provenances:
            counts = sum(each.token_counts for each in self.provenances)
            model.learned_words.switch_off(np.flatnonzero(counts))
            scenes = [scene for each in self.provenances for scene in each.scenes]
            allow_repeats(model.generator, scenes, keep=model.config.chosen_settings)
            model.predict_function = None
        if model.objective.prepare(self.dataset, model.generator.defaults):
            model.train_function = None

    def _start_recording(self, resumed: bool) -> None:
        """All is recorded where all will be read, and where this process cannot see what is."""
        is_whole = self.steps_per_epoch is None and is_as_made(self.dataset)
        for each in self.provenances:
            each.served.begin()
        if is_whole or resumed or workers_of(self.model.distribute_strategy).count > 1:
            for each in self.provenances:
                each.served.note_all()
            self._record()

    def _record(self) -> None:
        """Notes in the model which photos and captions the run has read so far."""
        if self._captions_recorded == sum(each.captions for each in self.provenances):
            return
        seen = [each.served.read() for each in self.provenances]
        captions = [text for each in seen for text in each.captions]
        digests = [digest for each in seen for digest in each.photo_digests]
        self.model.config.record_training(captions, digests)
        self._captions_recorded = len(captions)
        self.model.metadata["trained_on"] = {"images": len(digests), "captions": len(captions)}

    def _measure(self) -> None:
        self._measurer.remember()
        self._unmeasured = False

    def _stop(self) -> None:
        raise CaptionError(
            f"The loss is NaN or infinite in epoch {self.model.clock.epoch + 1}. What earlier "
            "epochs saved is untouched. Start a run in a new folder, with a lower learning rate "
            "or in float32."
        )
