"""The files of a training run's folder, and how each is told from a user's file of that name."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from pathlib import Path

from keras_caption.callbacks.checkpoint import FILE_NAME, model_settings, read_state
from keras_caption.data.prepared import PhotoSet, PreparedData
from keras_caption.errors import CaptionError
from keras_caption.metrics.training_record import data_folder_of, is_record, record_path
from keras_caption.storage.files import LOCK_FILE, PathLike, atomic_path
from keras_caption.storage.manifest import is_prepared
from keras_caption.storage.model_file import read_config
from keras_caption.storage.outputs import Output, check_outputs, is_marked, marker
from keras_caption.visualization.curves import plot_curves

MODEL_FILE = "model.keras"
LOG_FILE = "log.csv"
CURVES_FILE = "curves.png"
CHECKPOINTS = "checkpoints"

_CURVES, _CURVES_DPI = "curves", 110


def check_run_folder(folder: Path, inputs: Iterable[PathLike | None], overwrite: bool) -> None:
    outputs = [
        Output(folder, "--out", folder=True),
        Output(folder / CHECKPOINTS, "--out", folder=True),
        Output(folder / MODEL_FILE, "--out", is_runs_model),
        Output(record_path(folder / MODEL_FILE), "--out", is_record),
        Output(folder / LOG_FILE, "--out", _is_log),
        Output(folder / CURVES_FILE, "--out", is_marked(_CURVES)),
        Output(folder / LOCK_FILE, "--out"),
    ]
    check_outputs(outputs, inputs=inputs, overwrite=overwrite)


def is_runs_model(path: Path) -> bool:
    """Whether a model is the one that the checkpoint beside it is training."""
    checkpoints = path.with_name(CHECKPOINTS)
    try:
        settings = model_settings(read_config(path))
    except (OSError, CaptionError):
        return False
    try:
        stored = read_state(checkpoints / FILE_NAME)["settings"]
    except (OSError, CaptionError):
        # A run saves its first model before its first checkpoint, and reports a damaged one itself.
        return (checkpoints / LOCK_FILE).exists()
    return all(stored.get(name, value) == value for name, value in settings.items())


def validation_data(model_file: Path) -> PreparedData | None:
    """The data of the run that wrote this model, if it is still there and has a `val` split."""
    folder = data_folder_of(model_file)
    if folder is None or not is_prepared(folder):
        return None
    data = PreparedData(PhotoSet(folder))
    return data if "val" in data.splits else None


def write_log(folder: Path, history: list[dict[str, float]]) -> None:
    """Written whole each time, so that an interruption neither cuts nor doubles a row."""
    with atomic_path(folder / LOG_FILE) as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in history for name in row)))
        writer.writeheader()
        writer.writerows({name: f"{value:.6g}" for name, value in row.items()} for row in history)


def write_curves(folder: Path, history: list[dict[str, float]]) -> None:
    with atomic_path(folder / CURVES_FILE) as partial:
        plot_curves(history).savefig(
            partial, dpi=_CURVES_DPI, metadata={"Comment": marker(_CURVES)}
        )


def _is_log(path: Path) -> bool:
    """Keras's CSVLogger counts epochs from 0."""
    with path.open(newline="") as file:
        first = next(csv.DictReader(file))
    return (
        first["epoch"] == "1" and "loss" in first and bool({"cross_entropy", "reward"} & {*first})
    )
