"""The one Keras backend that the models run on."""

import importlib
import os

from keras_caption.errors import CaptionError


def require_tensorflow() -> None:
    """Looks at the variable first, as Keras cannot be imported with a backend that is absent."""
    backend = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if backend == "tensorflow":
        backend = importlib.import_module("keras").backend.backend()
    if backend != "tensorflow":
        raise CaptionError(
            f"keras-caption runs on TensorFlow, but Keras is set to the backend {backend!r}. "
            "Set KERAS_BACKEND=tensorflow before Keras is imported."
        )
