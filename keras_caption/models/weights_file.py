"""Keras's file of weights alone, with the config beside them.

Captions also depend on what is no weight, such as the search's rules and the confidence.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import keras

from keras_caption.errors import CaptionError
from keras_caption.storage.files import PathLike, atomic_path
from keras_caption.storage.model_file import current_config, read_config
from keras_caption.text.loading import tokenizer_of

_SUFFIX, _CONFIG = ".weights.h5", "keras_caption_config"


def save(
    model: keras.Model, path: PathLike, overwrite: bool, save_weights: Callable[[Path], None]
) -> None:
    if not str(path).endswith(_SUFFIX):
        raise CaptionError(f"The name of a file of weights must end in {_SUFFIX}, but is {path}.")
    if not overwrite and Path(path).exists():
        raise CaptionError(f"{path} exists. Choose another name, or allow overwriting.")
    with atomic_path(path) as partial:
        save_weights(partial)
        with h5py.File(partial, "a") as file:
            file.attrs[_CONFIG] = json.dumps(model.get_config())


def saved_config(model: keras.Model, path: PathLike) -> dict[str, Any] | None:
    """That of a file which fits the model. Releases before 0.5 kept none with the weights."""
    if Path(path).suffix == ".keras":
        config = read_config(Path(path))
    else:
        with h5py.File(path) as file:
            if _CONFIG not in file.attrs:
                return None
            config = current_config(json.loads(file.attrs[_CONFIG]))
    saved, own = tokenizer_of(config["vocabulary"]), model.vocabulary
    if [*saved.token_bytes[: len(saved)]] != [*own.token_bytes[: len(own)]]:
        raise CaptionError(
            f"The weights in {path} belong to another vocabulary than this model's. Build the "
            "model with theirs, or open a whole .keras file with keras_caption.load."
        )
    return config
