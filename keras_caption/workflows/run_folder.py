"""The files of a training run's folder, and how each is told from a user's file of that name."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from keras_caption.callbacks.checkpoint import FILE_NAME, model_settings, read_state
from keras_caption.errors import CaptionError
from keras_caption.storage.files import LOCK_FILE, PathLike, atomic_path
from keras_caption.storage.model_file import read_config
from keras_caption.storage.outputs import Output, check_outputs, is_marked, marker
from keras_caption.visualization.curves import plot_curves

MODEL_FILE = "model.keras"
LOG_FILE = "log.csv"
CURVES_FILE = "curves.png"
CHECKPOINTS = "checkpoints"

_CURVES, _CURVES_DPI = "curves", 110
_LAST_UNMARKED_MODEL_VERSION = 2


def check_run_folder(folder: Path, inputs: Iterable[PathLike | None], overwrite: bool) -> None:
    outputs = [
        Output(folder, "--out", folder=True),
        Output(folder / CHECKPOINTS, "--out", folder=True),
        Output(folder / MODEL_FILE, "--out", is_runs_model),
        Output(folder / LOG_FILE, "--out", _is_log),
        Output(folder / CURVES_FILE, "--out", is_marked(_CURVES, _is_unmarked_curves)),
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


def _is_unmarked_curves(path: Path) -> bool:
    """A plot as the releases without markers saved it, beside a model that one of them trained."""
    if read_config(path.with_name(MODEL_FILE))["format_version"] > _LAST_UNMARKED_MODEL_VERSION:
        return False
    with Image.open(path, formats=["PNG"]) as image:
        return "Matplotlib" in image.info["Software"] and round(image.info["dpi"][0]) == _CURVES_DPI
