"""What a `.keras` file says about itself, read without TensorFlow."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Any

from keras_caption import migrations
from keras_caption.errors import CaptionError

FORMAT_VERSION = 2


def read_config(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("config.json"))
            damaged = archive.testzip()
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        damaged = str(error)
    if damaged:
        raise CaptionError(
            f"{path} is not a whole .keras file ({damaged}). Copy or download it again."
        )
    if not {"format_version", "vocabulary"} <= set(stored.get("config", ())):
        raise CaptionError(f"{path} is a Keras model, but was not made by keras-caption.")
    return current_config(stored["config"])


def current_config(config: dict[str, Any]) -> dict[str, Any]:
    """A model's config of any earlier version, in today's form."""
    if config["format_version"] > FORMAT_VERSION:
        raise CaptionError(
            f"The model has format version {config['format_version']}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade keras-caption."
        )
    return migrations.model_config(config)
