"""What must be the same for a run to carry on from a checkpoint."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import keras
import tensorflow as tf

from keras_caption.data.origin import origins_of
from keras_caption.data.vocabulary import Vocabulary


def run_settings(model: keras.Model, dataset: tf.data.Dataset, params: dict[str, Any]) -> Any:
    """`params` holds `fit`'s epochs and steps_per_epoch."""
    config, compiled = model.get_config(), model.get_compile_config()
    optimizer = compiled["optimizer"] and {
        "class": compiled["optimizer"]["class_name"],
        # Keras numbers the names of the objects that a process makes.
        **{k: v for k, v in compiled["optimizer"]["config"].items() if k != "name"},
    }
    origins = origins_of(dataset)
    steps = params["steps_per_epoch"] or int(dataset.cardinality())
    settings = {
        "the data": " and ".join(origin.identity[:12] for origin in origins) or None,
        "batch_size": origins[0].batch_size if origins else None,
        "the number of batches": steps if steps >= 0 else None,
        "rehearsal": any(origin.rehearses for origin in origins),
        "epochs": params["epochs"],
        **model_settings(config),
        "optimizer": optimizer,
        "precision": model.dtype_policy.name,
        **compiled["recipe"],
    }
    return json.loads(json.dumps(settings))


def model_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The part of a run's settings that its saved model shows too."""
    tokens = Vocabulary(**config["vocabulary"]).tokens
    return {
        "architecture": config["architecture"],
        **config["arguments"],
        "the vocabulary": hashlib.sha256(repr(tokens).encode()).hexdigest()[:12],
        "the starting model": config["metadata"].get("started_from"),
    }


def differences(stored: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{name} was {before} and is now {now.get(name)}"
        for name, before in stored.items()
        if before != now.get(name)
    ]
