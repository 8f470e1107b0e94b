"""What the models run on: Keras with its one backend, and this process's cores."""

import gc
import importlib
import os
import sys

from keras_caption.errors import CaptionError

# Keras and TensorFlow import these if they are installed, for parts that no command uses.
_OPTIONAL_IMPORTS = ("IPython", "cv2", "jax", "matplotlib", "pandas", "sklearn")

owns_process = False  # The command line sets it, as no user's code runs there.


def require_tensorflow() -> None:
    """Looks at the variable first, as Keras cannot be imported with a backend that is absent."""
    backend = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if backend == "tensorflow":
        if owns_process and "keras" not in sys.modules:
            _import_quickly()
        backend = importlib.import_module("keras").backend.backend()
    if backend != "tensorflow":
        raise CaptionError(
            f"keras-caption runs on TensorFlow, but Keras is set to the backend {backend!r}. "
            "Set KERAS_BACKEND=tensorflow before Keras is imported."
        )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _import_quickly() -> None:
    """Saves two fifths of the time that Keras takes to import, which every command waits for."""
    if sys.stderr.isatty():
        print("Starting TensorFlow ...", file=sys.stderr)
    hidden = [name for name in _OPTIONAL_IMPORTS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        importlib.import_module("keras")
    finally:
        gc.freeze()  # Modules last as long as the process, so no collection need search them.
        gc.enable()
        for name in hidden:
            del sys.modules[name]
