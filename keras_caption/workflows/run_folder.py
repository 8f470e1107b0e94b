"""The files of a training run's folder, and how each is told from a user's file of that name."""

from __future__ import annotations

import csv
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from keras_caption import migrations
from keras_caption.errors import CaptionError
from keras_caption.files import LOCK_FILE, PathLike
from keras_caption.model_file import read_config
from keras_caption.models.checkpoint import FILE_NAME
from keras_caption.models.run_settings import model_settings
from keras_caption.outputs import Output, check_outputs

MODEL_FILE = "model.keras"
LOG_FILE = "log.csv"
CURVES_FILE = "curves.png"
CHECKPOINTS = "checkpoints"

_CURVES_SIZES = ((550, 396), (1100, 396))  # with one panel and with two


def check_run_folder(folder: Path, inputs: Iterable[PathLike | None], overwrite: bool) -> None:
    outputs = [
        Output(folder, "--out", folder=True),
        Output(folder / CHECKPOINTS, "--out", folder=True),
        Output(folder / MODEL_FILE, "--out", is_runs_model),
        Output(folder / LOG_FILE, "--out", _is_log),
        Output(folder / CURVES_FILE, "--out", _is_curves),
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
        with (checkpoints / FILE_NAME).open("rb") as file, np.load(file) as arrays:
            stored = migrations.checkpoint_state(json.loads(str(arrays["state"])))["settings"]
    except (OSError, zipfile.BadZipFile, ValueError, KeyError, EOFError):
        # A run saves its first model before its first checkpoint, and reports a damaged one itself.
        return (checkpoints / LOCK_FILE).exists()
    return all(stored.get(name, value) == value for name, value in settings.items())


def _is_log(path: Path) -> bool:
    """Keras's CSVLogger counts epochs from 0."""
    with path.open(newline="") as file:
        first = next(csv.DictReader(file))
    return (
        first["epoch"] == "1" and "loss" in first and bool({"cross_entropy", "reward"} & {*first})
    )


def _is_curves(path: Path) -> bool:
    with Image.open(path, formats=["PNG"]) as image:
        return image.size in _CURVES_SIZES and "Matplotlib" in image.info["Software"]
