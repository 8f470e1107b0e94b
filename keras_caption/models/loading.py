"""Opening a preset or a saved model."""

from __future__ import annotations

import keras

from keras_caption.errors import CaptionError
from keras_caption.files import PathLike
from keras_caption.model_file import read_config
from keras_caption.models.captioner import Captioner
from keras_caption.presets import model_path


def load(model: PathLike | None = None) -> Captioner:
    """Opens a preset by name, a `.keras` file or a training run's folder; by default, a preset."""
    path = model_path(model)
    read_config(path)  # Its messages are clearer than Keras's for a file that is not ours.
    if path.suffix != ".keras":
        raise CaptionError(f"Keras opens a model only if its name ends in .keras. Rename {path}.")
    return keras.saving.load_model(path)
