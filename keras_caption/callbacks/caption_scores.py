"""Judging a run by the captions it writes, not by its loss."""

from __future__ import annotations

import collections
import logging
from typing import Any

import keras
import numpy as np

from keras_caption.data.prepared import PreparedData, require_prepared
from keras_caption.decoding.generator import IMAGES_AT_ONCE
from keras_caption.errors import CaptionError
from keras_caption.metrics.bootstrap import FEWEST_IMAGES_TO_JUDGE_BY
from keras_caption.metrics.scores import score_captions
from keras_caption.models.fit_run import ScoringCallback
from keras_caption.storage.files import PathLike
from keras_caption.training.strategies import workers_of

_FEWEST_IMAGES_TO_WARN = 5
_FEWEST_IMAGES_FOR_PATIENCE = 5

logger = logging.getLogger(__name__)


class CaptionScores(ScoringCallback):
    """Captions a split after each epoch and logs `val_cider`, `val_bleu_4` and `val_distinct`.

    It stops when CIDEr no longer rises, and leaves the model with its best weights, which it
    remembers from one `fit` to the next. Under 20 images are too few to judge by, or under 5 if
    `patience` is given: it then warns, and neither stops nor goes back.

    Args:
        data: What `prepare` returned.
        filepath: A `.keras` file in which to keep the best model so far.
        split: The split to caption.
        patience: Epochs without a better score before stopping. By default a third of the run's,
            and at least 3.
        stop_early: False runs every epoch, and still ends with the best weights.
        max_images: Only the split's first so many images are scored.

    Attributes:
        judges: Whether there are enough images for the scores to mean something.
    """

    def __init__(
        self,
        data: PreparedData,
        filepath: PathLike | None = None,
        *,
        split: str = "val",
        patience: int | None = None,
        stop_early: bool = True,
        max_images: int = 1000,
    ):
        super().__init__()
        require_prepared(data)
        if filepath is not None and not str(filepath).endswith(".keras"):
            raise CaptionError(f"A model's file name must end in .keras, but is {filepath}.")
        if patience is not None and patience < 1:
            raise CaptionError(f"patience must be at least 1, but is {patience}.")
        self._data, self._filepath, self._split, self._patience = data, filepath, split, patience
        self._references = [entry.captions for entry in data.photos.entries(split)[:max_images]]
        self._fewest = _FEWEST_IMAGES_FOR_PATIENCE if patience else FEWEST_IMAGES_TO_JUDGE_BY
        self.judges = len(self._references) >= self._fewest
        self._stops = stop_early and self.judges
        self._judged: keras.Model | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self.wait = 0
        if not self.judges:
            logger.warning(
                "The %s split has too few photos for its scores to mean anything: %d, where it "
                "takes %d. Every epoch will run, and the last is kept.",
                *(self._split, len(self._references), self._fewest),
            )
        if self._judged is not self.model:
            self._judged, self.best, self.best_epoch = self.model, -1.0, 0
            self.best_weights: list[np.ndarray] | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        count, generator = len(self._references), self.model.generator
        batches = self._data.photos.features(self._split, self.model.encoder, IMAGES_AT_ONCE)
        captions = generator.best_texts(batches, generator.settings(), count)
        scores = score_captions(captions, self._references, meteor=False)
        cider = float(scores["cider"] or 0)
        logs.update(
            val_cider=cider, val_bleu_4=scores["bleu_4"], val_distinct=len(set(captions)) / count
        )
        _warn_of_one_caption(captions)
        # While every score is 0, as it is if all photos have one caption, nothing is known.
        self.wait = 0 if cider > self.best or self.best == 0 else self.wait + 1
        if cider >= self.best or not self.judges:  # Of equals, the one that trained longer.
            self.best, self.best_epoch, self.best_weights = cider, epoch, self.model.get_weights()
            self._save(scores)
        if self._stops and self.wait >= (self._patience or max(3, self.params["epochs"] // 3)):
            logger.warning("Stopping: CIDEr has not risen for %d epochs, the patience.", self.wait)
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)

    def _save(self, scores: dict[str, float | None]) -> None:
        if self._filepath is None or workers_of(self.model.distribute_strategy).index:
            return
        kept = {name: scores[name] for name in ("bleu_4", "rouge_l", "cider")}
        self.model.metadata["scores"] = {self._split: kept} if self.judges else {}
        try:
            self.model.save(self._filepath, include_optimizer=False)
        except OSError as error:
            raise CaptionError(
                f"Could not write {self._filepath}: {error}. What was saved before is kept: free "
                "some disk space and run the same command again."
            ) from error
        finally:
            del self.model.metadata["scores"]


def _warn_of_one_caption(captions: list[str]) -> None:
    ((caption, count),) = collections.Counter(captions).most_common(1)
    if len(captions) >= _FEWEST_IMAGES_TO_WARN and count > len(captions) / 2:
        logger.warning(
            "%d of %d images get the same caption, %r. That is usual in the first epochs; if it "
            "lasts, train longer, add photos, or start from a preset with --from.",
            count,
            len(captions),
            caption,
        )
