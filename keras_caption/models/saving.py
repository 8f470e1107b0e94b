"""Saving a captioner through Keras: whole, or its weights alone.

Captions also depend on what is no weight, such as the search's rules and the confidence. So a file
of weights gets the model's config too.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import keras

from keras_caption.errors import CaptionError
from keras_caption.storage.files import PathLike, atomic_path
from keras_caption.storage.model_file import current_config, read_config
from keras_caption.training.recipe import arguments_from

_CONFIG = "keras_caption_config"


def save_model(
    model: keras.Model,
    path: PathLike,
    overwrite: bool,
    include_optimizer: bool,
    include_encoder: bool,
) -> None:
    _check_name(path, ".keras", overwrite)
    with ExitStack() as restore, atomic_path(path) as partial:
        if include_encoder and model.backbone is None:
            model.backbone = model.encoder.network()
            restore.callback(setattr, model, "backbone", None)
            restore.callback(delattr, model, "backbone")  # Only this makes Keras forget it.
        if not include_optimizer and model.compiled:  # Keras ignores that argument.
            restore.callback(setattr, model, "optimizer", model.optimizer)
            restore.callback(setattr, model, "compiled", True)
            model.optimizer, model.compiled = None, False
        keras.saving.save_model(model, partial)


def save_weights(
    model: keras.Model, path: PathLike, overwrite: bool, write: Callable[[Path], None]
) -> None:
    _check_name(path, ".weights.h5", overwrite)
    with atomic_path(path) as partial:
        write(partial)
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
    saved, own = config["vocabulary"], model.vocabulary.get_config()
    if any(saved.get(name) != own.get(name) for name in ("kind", "words")):
        raise CaptionError(
            f"The weights in {path} belong to another vocabulary than this model's. Build the "
            "model with theirs, or open a whole .keras file with keras_caption.load."
        )
    return config


def compile_config(model: keras.Model) -> dict[str, Any]:
    if not model.compiled:
        return {}
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    is_ours = model.recipe.learning_rate is not None
    return {
        "optimizer": None if is_ours else keras.optimizers.serialize(optimizer),
        "loss_scaled": optimizer is not model.optimizer,
        "jit_compile": bool(model.jit_compile),
        "run_eagerly": bool(model.run_eagerly),
        "steps_per_execution": model.steps_per_execution,
        "recipe": model.recipe.as_arguments(),
    }


def compile_from(model: keras.Model, config: dict[str, Any]) -> None:
    optimizer = config["optimizer"] and keras.optimizers.deserialize(config["optimizer"])
    arguments = arguments_from(config["recipe"])
    execution = config.keys() & {"jit_compile", "run_eagerly", "steps_per_execution"}
    arguments.update({name: config[name] for name in execution})
    model.compile(optimizer, auto_scale_loss=False, **arguments)
    if config["loss_scaled"]:
        model.optimizer = keras.optimizers.LossScaleOptimizer(model.optimizer)
        model.optimizer.build(model.trainable_variables)


def _check_name(path: PathLike, ending: str, overwrite: bool) -> None:
    if not str(path).endswith(ending):
        raise CaptionError(f"The file's name must end in {ending}, but is {path}.")
    if not overwrite and Path(path).exists():
        raise CaptionError(f"{path} exists. Choose another name, or allow overwriting.")
