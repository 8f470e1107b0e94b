"""What `model.export` and the `export` command call."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.export import destinations, saved_model, tflite
from keras_caption.export.bundle import write_bundle
from keras_caption.export.formats import resolve_format
from keras_caption.export.pipeline import Pipeline
from keras_caption.files import PathLike


def export_model(
    model: Pipeline,
    filepath: PathLike,
    format: str = "tf_saved_model",
    verbose: bool | None = None,
    input_signature: Any = None,
    *,
    quantize: str = "none",
    **settings: Any,
) -> None:
    """Writes an export at `filepath`, once it has been checked against the model.

    Args:
        filepath: A folder. For TFLite, a name that ends in `.tflite` gives a single file.
        format: `"tf_saved_model"` or `"savedmodel"`; `"litert"` or `"tflite"`.
        verbose: Whether to print where the export went.
        input_signature: An export's input is fixed, so any other is refused.
        quantize: For TFLite: `"none"`, `"float16"` or `"dynamic"`.
        **settings: Search settings, as for `model.caption`. They are fixed in the export.
    """
    format, search = resolve_format(format, quantize), model.generator.settings(**settings)
    target = Path(filepath).resolve()
    if format == "savedmodel":
        _check_signature(input_signature, saved_model.INPUT)
        with destinations.saved_model_folder(target) as folder:
            saved_model.write_saved_model(_loaded(model), search, folder)
    else:
        _check_signature(input_signature, tflite.pixels_spec(model))
        place = (
            destinations.bundle_file if target.suffix == ".tflite" else destinations.bundle_folder
        )
        with place(target) as model_file:
            write_bundle(_loaded(model), search, quantize, model_file)
    if verbose:
        print(f"Saved artifact at '{filepath}'. It matches the Keras model.")


def export_next_version(model: Pipeline, root: PathLike, **settings: Any) -> Path:
    """Writes a SavedModel to `root/<next integer>`, and returns that folder."""
    search, version = model.generator.settings(**settings), destinations.NextVersion(Path(root))
    with version.folder() as folder:
        saved_model.write_saved_model(_loaded(model), search, folder)
    return version.path


def _loaded(model: Pipeline) -> Pipeline:
    model.encoder.network()  # Loaded now, not while a graph is traced.
    return model


def _check_signature(given: Any, fixed: tf.TensorSpec) -> None:
    if given is None:
        return
    found = [(list(spec.shape), tf.as_dtype(spec.dtype)) for spec in tf.nest.flatten(given)]
    if found != [(list(fixed.shape), fixed.dtype)]:
        raise CaptionError(
            f"This export's input is always {fixed}, but input_signature is {given}. Leave it out."
        )
