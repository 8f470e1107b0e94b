"""What `model.export` and the `export` command call."""

from __future__ import annotations

import pkgutil
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.export.destinations import Destination
from keras_caption.export.formats import ExportKind, export_kind
from keras_caption.export.pipeline import Job, Pipeline
from keras_caption.storage.files import PathLike


def export_model(
    model: Pipeline,
    filepath: PathLike,
    format: str = "tf_saved_model",
    verbose: bool | None = None,
    input_signature: Any = None,
    *,
    quantize: str = "none",
    split: bool = False,
    merge_tokens: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> None:
    """Writes an export at `filepath`, once it has been checked against the model.

    Args:
        filepath: A folder. For TFLite, a name that ends in `.tflite` gives a single file.
        format: `"tf_saved_model"` or `"savedmodel"`; `"litert"` or `"tflite"`; or `"web"`.
        verbose: Whether to print where the export went.
        input_signature: An export's input is fixed, so any other is refused.
        quantize: For TFLite and the web: `"none"`, `"float16"` or `"dynamic"`.
        split: Gives `encode` and `search` a TFLite file each, for use with a delegate.
        merge_tokens: For TFLite and the web: a quicker SigLIP, with slightly other captions.
        overwrite: Allows replacing files that are not from an earlier export, or were edited.
        **settings: Search settings, as for `model.caption`. They are fixed in the export.
    """
    kind = export_kind(format, quantize, split, merge_tokens)
    _check_signature(input_signature, pkgutil.resolve_name(kind.format.input_spec)(model))
    destination = kind.destination(filepath)
    destination.check(overwrite)
    write_export(model, kind, destination, **settings)
    if verbose:
        print(f"Saved artifact at '{filepath}'. It matches the Keras model.")


def write_export(
    model: Pipeline, kind: ExportKind, destination: Destination, **settings: Any
) -> Path:
    """Writes to a destination that has passed its check, and returns where the export went."""
    search = model.generator.settings(**settings)
    model = model.merging_tokens() if kind.merge_tokens else model
    job = Job(model, search, kind.quantize, destination.model_files)
    with destination.folder() as folder:
        model.encoder.network()  # Loaded now, not while a graph is traced.
        pkgutil.resolve_name(kind.format.writer)(job, folder)
        pkgutil.resolve_name(kind.format.checker)(job, folder)
    return destination.path


def _check_signature(given: Any, fixed: tf.TensorSpec) -> None:
    if given is None:
        return
    found = [(list(spec.shape), tf.as_dtype(spec.dtype)) for spec in tf.nest.flatten(given)]
    if found != [(list(fixed.shape), fixed.dtype)]:
        raise CaptionError(
            f"This export's input is always {fixed}, but input_signature is {given}. Leave it out."
        )
