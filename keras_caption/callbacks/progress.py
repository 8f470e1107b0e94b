"""What `train` prints while it runs: a line for each epoch, and on a terminal a bar."""

from __future__ import annotations

import logging
from typing import Any

import keras
from tqdm.auto import tqdm

logger = logging.getLogger(__name__)

# Scores are times 100, as everywhere that people read them.
_FIGURES = {
    "loss": ("loss {:.3f}", 1),
    "reward": ("reward {:.1f}", 100),
    "val_loss": ("validation loss {:.3f}", 1),
    "val_cider": ("CIDEr {:.1f}", 100),
    "val_bleu_4": ("BLEU-4 {:.1f}", 100),
    "val_distinct": ("distinct captions {:.0f}%", 100),
}


class Progress(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._title = f"Epoch {epoch + 1} of {self.params['epochs']}"
        steps = self.params["steps"]
        self._bar = tqdm(desc=self._title, total=steps, unit="batch", leave=False, disable=None)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update()

    def on_test_begin(self, logs: Any = None) -> None:
        self._bar.close()  # The scores may bring a warning.

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._bar.close()
        figures = (
            text.format(scale * logs[key]) for key, (text, scale) in _FIGURES.items() if key in logs
        )
        logger.info("%s: %s", self._title, ", ".join(figures))
