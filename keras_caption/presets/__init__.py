"""Trained decoders that ship with the package, each with its model card. Loads no TensorFlow."""

from __future__ import annotations

from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.presets import smolvlm
from keras_caption.storage import hub
from keras_caption.storage.files import PathLike

FOLDER = Path(__file__).parent
LIGHT_PRESET = "everyday-small"
DEFAULT_PRESET = NAMING_PRESET = "general"
PRESETS = (DEFAULT_PRESET, "everyday", LIGHT_PRESET, "flickr8k-large", "flickr8k-small")


def model_path(model: PathLike | None) -> Path:
    """The file of a preset, a `.keras` path, a training run's folder or `hf://user/name`."""
    model = DEFAULT_PRESET if model is None else model
    if model in (*PRESETS, smolvlm.DETAILED):
        return FOLDER / f"{model}.keras"
    if model in smolvlm.BASES:
        return FOLDER / f"{model}.json"
    if isinstance(model, str) and model.startswith(hub.SCHEME):
        return hub.shared_model(model)
    path = Path(model)
    if smolvlm.is_makers_folder(path):
        return smolvlm.description_of(path, FOLDER / "smolvlm-256m.json")
    if path.is_dir():
        path /= "model.keras"
    if not path.is_file():
        raise CaptionError(
            f"There is no model at {path}. Give a .keras file or a preset: "
            f"{', '.join([*PRESETS, smolvlm.DETAILED, *smolvlm.BASES])}."
        )
    return path
