"""What `model.export` and the `export` command call."""

from __future__ import annotations

import pkgutil
from typing import Any

import tensorflow as tf

from keras_caption.data.prepared import PreparedData
from keras_caption.data.sources import CaptionSource
from keras_caption.errors import CaptionError
from keras_caption.export import validation
from keras_caption.export.destinations import Destination
from keras_caption.export.formats import FORMATS, ExportKind, export_kind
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
    check_on: PreparedData | CaptionSource | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> None:
    """Writes an export at `filepath`, once it has been checked against the model.

    Args:
        filepath: A folder. For TFLite, a name that ends in `.tflite` gives a single file.
        format: `"tf_saved_model"` or `"savedmodel"`; `"litert"` or `"tflite"`; or `"web"`.
        verbose: Whether to print where the export went, and what its check found. By default,
            only with `check_on`.
        input_signature: An export's input is fixed, so any other is refused.
        quantize: For TFLite and the web: `"none"`, `"float16"` or `"dynamic"`.
        split: Gives `encode` and `search` a TFLite file each, for use with an accelerator.
        merge_tokens: For TFLite and the web: a quicker SigLIP, with slightly other captions.
        check_on: Photos with captions, as `prepare` takes or gives them. What the export loses on
            them is printed, and a large loss is an error. Without any, drawn pictures are used.
        overwrite: Allows replacing files that are not from an earlier export, or were edited.
        **settings: Search settings, as for `model.caption`. They are fixed in the export.
    """
    kind = export_kind(format, quantize, split, merge_tokens)
    _check_signature(input_signature, pkgutil.resolve_name(kind.format.input_spec)(model))
    destination = kind.destination(filepath)
    destination.check(overwrite)
    finding = write_export(model, kind, destination, check_on, **settings)
    if verbose or (verbose is None and check_on is not None):
        print(f"Saved artifact at '{filepath}'. {finding}")


def write_export(
    model: Pipeline,
    kind: ExportKind,
    destination: Destination,
    check_on: PreparedData | CaptionSource | None,
    **settings: Any,
) -> str:
    """Writes to a destination that has passed its check. Returns a sentence on how well it did."""
    if kind.format is FORMATS["web"] and model.generator.vocabulary.takes_prompt:
        raise CaptionError(
            f"{model.architecture} is too large and slow for a web page. Export it as tflite or "
            "savedmodel, or train a smaller model from the preset everyday-small."
        )
    search = model.generator.settings(**settings)
    model = model.merging_tokens() if kind.merge_tokens else model
    job = Job(model, search, kind.quantize, destination.model_files)
    size = model.encoder.image_size
    sample = None if check_on is None else validation.Sample.of(check_on, size)
    with destination.folder() as folder:
        model.encoder.network()  # Loaded now, not while a graph is traced.
        pkgutil.resolve_name(kind.format.writer)(job, folder)
        export = pkgutil.resolve_name(kind.format.opener)(folder)
        comparison = None if sample is None else validation.compare(job, export, sample)
        if comparison is None or not comparison.is_telling:
            pkgutil.resolve_name(kind.format.checker)(job, export)
    if comparison is None:
        return "It matches the model on drawn pictures."
    return f"On your photos, {comparison}."


def _check_signature(given: Any, fixed: tf.TensorSpec) -> None:
    if given is None:
        return
    found = [(list(spec.shape), tf.as_dtype(spec.dtype)) for spec in tf.nest.flatten(given)]
    if found != [(list(fixed.shape), fixed.dtype)]:
        raise CaptionError(
            f"This export's input is always {fixed}, but input_signature is {given}. Leave it out."
        )
