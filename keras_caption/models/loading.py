"""Opening a preset or a saved model."""

from __future__ import annotations

import re

import keras

from keras_caption.errors import CaptionError
from keras_caption.files import PathLike
from keras_caption.model_file import check_before_loading
from keras_caption.models.captioner import Captioner
from keras_caption.presets import model_path


def load(model: PathLike | None = None) -> Captioner:
    """Opens a preset by name, a `.keras` file or a training run's folder; by default, a preset."""
    path = model_path(model)
    check_before_loading(path)
    if path.suffix != ".keras":
        raise CaptionError(f"Keras opens a model only if its name ends in .keras. Rename {path}.")
    try:
        return keras.saving.load_model(path)
    except (TypeError, ValueError) as error:
        raise CaptionError(f"Keras cannot open {path}. {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """Keras wraps the first error in one per level, each with that level's whole config."""
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    if missing := re.search(r"Could not (?:locate|deserialize) \w+ '([^']+)'", str(error)):
        return (
            f"It needs {missing[1]}, which is not part of keras-caption. In Python, first import "
            "the code that defines it and registers it with register_keras_serializable."
        )
    if "safe_mode" in str(error):
        return (
            "Its encoder has a Lambda layer, which is program code. If you trust the file, open "
            "it with keras.saving.load_model(path, safe_mode=False)."
        )
    return str(error)[:500]
