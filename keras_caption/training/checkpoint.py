"""Resuming an interrupted `fit`."""

from __future__ import annotations

import hashlib
import json
import logging
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_caption.data.prepared import Origin
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike, atomic_path, locked

FORMAT_VERSION = 1
FILE_NAME = "checkpoint.npz"

# What CaptionScores and Keras's EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember.
_CALLBACK_NUMBERS = ("best", "best_epoch", "wait", "cooldown_counter")

logger = logging.getLogger(__name__)


class Checkpoint(keras.callbacks.Callback):
    """Saves after every epoch, so that the same `fit` carries on where it was interrupted.

    It ends with the weights of an unbroken run: the optimiser, and the best score, best weights
    and patience of the other callbacks are kept too. Other data or settings are refused. With
    several workers only the chief writes, and all must be able to read the folder.

    Attributes:
        history: Each finished epoch's logs, from before the interruption too.
    """

    def __init__(self, folder: PathLike):
        super().__init__()
        self._path = Path(folder) / FILE_NAME
        self._held = ExitStack()
        self._state: dict[str, Any] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self.history: list[dict[str, float]] = []

    def on_train_begin(self, logs: Any = None) -> None:
        """Comes after the other callbacks', in which they forget what they knew."""
        if not self._state:
            return
        for variable, value in zip(self._variables(), self._stored("variable"), strict=True):
            variable.assign(value)
        for name, callback in self._callbacks.items():
            for attribute, value in self._state["callbacks"].get(name, {}).items():
                setattr(callback, attribute, value)
            if best_weights := self._stored(f"best-{name}"):
                callback.best_weights = best_weights
        self._arrays = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.history.append({"epoch": epoch + 1, **{k: float(v) for k, v in logs.items()}})
        if self.model._workers().index:
            return
        groups = {"variable": [variable.numpy() for variable in self._variables()]}
        for name, callback in self._callbacks.items():
            groups[f"best-{name}"] = getattr(callback, "best_weights", None) or []
        state = {
            "format_version": FORMAT_VERSION,
            "settings": self._settings,
            "earlier_defaults": self._began_with_earlier_defaults(),
            "epochs_done": epoch + 1,
            "stopped": bool(self.model.stop_training),
            "history": self.history,
            "callbacks": {name: _numbers(callback) for name, callback in self._callbacks.items()},
        }
        arrays = {f"{k}/{i}": value for k, group in groups.items() for i, value in enumerate(group)}
        try:
            with atomic_path(self._path) as partial:
                np.savez(partial, state=json.dumps(state), **arrays)
        except OSError as error:
            raise CaptionError(
                f"Could not write {self._path}: {error.strerror}. The last checkpoint is kept: "
                "free some disk space and run the same command again."
            ) from error

    def _open(
        self,
        model: keras.Model,
        callbacks: Sequence[keras.callbacks.Callback],
        origin: Origin | None,
        epochs: int,
    ) -> int:
        """Called by `fit`. Returns how many of the epochs need no training."""
        if not model._workers().index:
            self._held.enter_context(locked(self._path.parent))
        self._callbacks = _by_name(callbacks)
        self._state, self._arrays = self._read() if self._path.exists() else ({}, {})
        self._settings = _settings(model, origin, epochs)
        self.history = self._state.get("history", [])
        if not self._state:
            return 0
        earlier = model._earlier_defaults() if self._began_with_earlier_defaults() else {}
        kept = {k: value for k, value in earlier.items() if self._state["settings"].get(k) == value}
        self._settings.update(kept)
        self._check_settings()
        model._take_earlier_defaults(kept)
        done = epochs if self._state["stopped"] else self._state["epochs_done"]
        if done < epochs:
            logger.warning("Resuming after epoch %d of %d.", done, epochs)
        else:
            logger.warning("The run in %s has already ended.", self._path.parent)
        return done

    def _close(self) -> None:
        self._held.close()

    def _began_with_earlier_defaults(self) -> bool:
        """The first release's checkpoints lack the key."""
        return self._state.get("earlier_defaults", bool(self._state))

    def _read(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        try:
            with self._path.open("rb") as file, np.load(file) as stored:
                arrays = dict(stored)
            state = json.loads(str(arrays.pop("state")))
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
            raise CaptionError(
                f"{self._path} is damaged ({error}). Delete it to train from the start."
            ) from error
        if state["format_version"] > FORMAT_VERSION:
            raise CaptionError(f"{self._path} is from a newer release. Upgrade keras-caption.")
        return state, arrays

    def _check_settings(self) -> None:
        stored = self._state["settings"]
        # A setting that is newer than the checkpoint was off, or at its default, in that run.
        newer = {k: None for k, now in self._settings.items() if now is not False}
        changes = [
            f"{name} was {before} and is now {self._settings.get(name)}"
            for name, before in {**newer, **stored}.items()
            if before != self._settings.get(name)
        ]
        if changes:
            raise CaptionError(
                f"The checkpoint in {self._path.parent} belongs to another run: "
                f"{'; '.join(changes)}. Go back to the earlier data and settings, or use a new "
                "folder. To train a finished model further, start from it with --from."
            )

    def _variables(self) -> list[keras.Variable]:
        return [*self.model.weights, *self.model.optimizer.variables]

    def _stored(self, group: str) -> list[np.ndarray]:
        count = sum(name.startswith(f"{group}/") for name in self._arrays)
        return [self._arrays[f"{group}/{index}"] for index in range(count)]


def _settings(model: keras.Model, origin: Origin | None, epochs: int) -> dict[str, Any]:
    config, compiled = model.get_config(), model.get_compile_config()
    optimizer = compiled["optimizer"] and {
        "class": compiled["optimizer"]["class_name"],
        # Keras numbers the names of the objects that a process makes.
        **{k: v for k, v in compiled["optimizer"]["config"].items() if k != "name"},
    }
    settings = {
        "the data": origin and origin.manifest.identity[:12],
        "batch_size": origin and origin.batch_size,
        "epochs": epochs,
        "architecture": config["architecture"],
        **config["arguments"],
        "the vocabulary": hashlib.sha256(repr(model.vocabulary.tokens).encode()).hexdigest()[:12],
        "the starting model": model.metadata.get("started_from"),
        "optimizer": optimizer,
        "precision": model.dtype_policy.name,
        **compiled["recipe"],
    }
    return json.loads(json.dumps(settings))


def _by_name(callbacks: Sequence[keras.callbacks.Callback]) -> dict[str, keras.callbacks.Callback]:
    kinds = [type(callback).__name__ for callback in callbacks]
    return {f"{kind}-{kinds[:i].count(kind)}": callbacks[i] for i, kind in enumerate(kinds)}


def _numbers(callback: keras.callbacks.Callback) -> dict[str, Any]:
    values = {name: getattr(callback, name, None) for name in _CALLBACK_NUMBERS}
    return {name: np.asarray(value).item() for name, value in values.items() if np.isscalar(value)}
