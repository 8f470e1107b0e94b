"""Resuming an interrupted `fit`, and what must be the same for that."""

from __future__ import annotations

import hashlib
import json
import logging
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_caption.errors import CaptionError
from keras_caption.models.fit_run import FitRun, ResumingCallback
from keras_caption.models.weights import optimizer_slots, weight_names
from keras_caption.storage import migrations
from keras_caption.storage.files import PathLike, atomic_path, locked
from keras_caption.text.tokens import SPECIAL_TOKENS
from keras_caption.training.strategies import workers_of

FORMAT_VERSION = 4
FILE_NAME = "checkpoint.npz"

# What CaptionScores and Keras's EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember.
_CALLBACK_NUMBERS = ("best", "best_epoch", "wait", "cooldown_counter")

logger = logging.getLogger(__name__)


class Checkpoint(ResumingCallback):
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
        self._state: dict[str, Any] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self.history: list[dict[str, float]] = []

    @contextmanager
    def opened(self, run: FitRun, epochs: int) -> Iterator[int]:
        model = run.model
        self._is_chief = not workers_of(model.distribute_strategy).index
        self._callbacks, self._settings = _by_name(run.others), _run_settings(run, epochs)
        self._names, self._slots = weight_names(model), optimizer_slots(model)
        with locked(self._path.parent) if self._is_chief else nullcontext():
            self._state = read_state(self._path) if self._path.exists() else {}
            self.history = self._state.get("history", [])
            if self._state:
                self._accept(model)
                self._arrays = self._read_arrays(model)
            yield self._epochs_done(epochs) if self._state else 0

    def on_train_begin(self, logs: Any = None) -> None:
        """Comes after the other callbacks', in which they forget what they knew."""
        if not self._state:
            return
        for name, variable in self._variables().items():
            variable.assign(self._arrays[name])
        for key, callback in self._callbacks.items():
            for attribute, value in self._state["callbacks"].get(key, {}).items():
                setattr(callback, attribute, value)
            if f"best-{key}/{self._names[0]}" in self._arrays:
                callback.best_weights = [self._arrays[f"best-{key}/{n}"] for n in self._names]
        self._arrays = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.history.append({"epoch": epoch + 1, **{k: float(v) for k, v in logs.items()}})
        if not self._is_chief:
            return
        arrays = {name: variable.numpy() for name, variable in self._variables().items()}
        for key, callback in self._callbacks.items():
            best = zip(self._names, getattr(callback, "best_weights", None) or [], strict=False)
            arrays.update({f"best-{key}/{name}": value for name, value in best})
        state = {
            "format_version": FORMAT_VERSION,
            "settings": self._settings,
            "splitting": self._state.get("splitting"),
            "epochs_done": epoch + 1,
            "stopped": bool(self.model.stop_training),
            "history": self.history,
            "callbacks": {name: _numbers(callback) for name, callback in self._callbacks.items()},
        }
        try:
            with atomic_path(self._path) as partial:
                np.savez(partial, state=json.dumps(state), **arrays)
        except OSError as error:
            raise CaptionError(
                f"Could not write {self._path}: {error.strerror}. The last checkpoint is kept: "
                "free some disk space and run the same command again."
            ) from error

    def _accept(self, model: keras.Model) -> None:
        if changes := _differences(self._state["settings"], self._settings):
            if self._state.get("splitting") and not model.vocabulary.is_lower_case:
                changes.append("it needs Vocabulary.from_captions(..., lowercase=True)")
            raise CaptionError(
                f"The checkpoint in {self._path.parent} belongs to another run: "
                f"{'; '.join(changes)}. Go back to the earlier data and settings, or use a new "
                "folder. To train a finished model further, start from it with --from."
            )

    def _epochs_done(self, epochs: int) -> int:
        done = epochs if self._state["stopped"] else self._state["epochs_done"]
        if done < epochs:
            logger.warning("Resuming after epoch %d of %d.", done, epochs)
        else:
            logger.warning("The run in %s has already ended.", self._path.parent)
        return done

    def _read_arrays(self, model: keras.Model) -> dict[str, np.ndarray]:
        with _archive(self._path) as stored:
            arrays = {name: stored[name] for name in stored if name != "state"}
        shapes = {name: each.shape for name, each in zip(self._names, model.weights, strict=True)}
        return migrations.checkpoint_arrays(self._state, arrays, shapes, self._slots)

    def _variables(self) -> dict[str, keras.Variable]:
        names = [f"weights/{name}" for name in self._names]
        names += [f"optimizer/{weight}/{role}" for weight, role in self._slots]
        variables = [*self.model.weights, *self.model.optimizer.variables]
        return dict(zip(names, variables, strict=True))


def read_state(path: Path) -> dict[str, Any]:
    """What a checkpoint says of its run, in today's form. None of the weights is read."""
    with _archive(path) as stored:
        state = json.loads(str(stored["state"]))
    if state["format_version"] > FORMAT_VERSION:
        raise CaptionError(f"{path} is from a newer release. Upgrade keras-caption.")
    return migrations.checkpoint_state(state)


@contextmanager
def _archive(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, np.load(file) as stored:
            yield stored
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise CaptionError(
            f"{path} is damaged ({error}). Delete it to train from the start."
        ) from error


def _by_name(callbacks: Sequence[keras.callbacks.Callback]) -> dict[str, keras.callbacks.Callback]:
    kinds = [type(callback).__name__ for callback in callbacks]
    return {f"{kind}-{kinds[:i].count(kind)}": callbacks[i] for i, kind in enumerate(kinds)}


def _numbers(callback: keras.callbacks.Callback) -> dict[str, Any]:
    values = {name: getattr(callback, name, None) for name in _CALLBACK_NUMBERS}
    return {name: np.asarray(value).item() for name, value in values.items() if np.isscalar(value)}


def _run_settings(run: FitRun, epochs: int) -> dict[str, Any]:
    model, provenances = run.model, run.provenances
    config, compiled = model.get_config(), model.get_compile_config()
    optimizer = compiled["optimizer"] and {
        "class": compiled["optimizer"]["class_name"],
        # Keras numbers the names of the objects that a process makes.
        **{k: v for k, v in compiled["optimizer"]["config"].items() if k != "name"},
    }
    steps = run.steps_per_epoch or int(run.dataset.cardinality())
    settings = {
        "the data": " and ".join(each.identity[:12] for each in provenances) or None,
        "batch_size": provenances[0].batch_size if provenances else None,
        "the number of batches": steps if steps >= 0 else None,
        "rehearsal": any(each.rehearses for each in provenances),
        "epochs": epochs,
        **model_settings(config),
        "optimizer": optimizer,
        "precision": model.dtype_policy.name,
        **compiled["recipe"],
    }
    return json.loads(json.dumps(settings))


def model_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The part of a run's settings that its saved model shows too."""
    tokens = (*SPECIAL_TOKENS, *config["vocabulary"].get("words", ()))
    return {
        "architecture": config["architecture"],
        **config["arguments"],
        "the vocabulary": hashlib.sha256(repr(tokens).encode()).hexdigest()[:12],
        "the prompt": config["search"].get("prompt") or None,
        "the starting model": config["metadata"].get("started_from"),
    }


def _differences(stored: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{name} was {before} and is now {now.get(name)}"
        for name, before in stored.items()
        if before != now.get(name)
    ]
