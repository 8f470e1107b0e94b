"""What `model.export` and the `export` command call."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.export import saved_model, tflite, web
from keras_caption.export.bundle import write_bundle
from keras_caption.export.destinations import Destination, choose_destination
from keras_caption.export.formats import ExportKind, export_kind
from keras_caption.export.pipeline import Pipeline
from keras_caption.files import PathLike

_HEAVY_PAGE_BYTES = 100 * 2**20

logger = logging.getLogger(__name__)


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
    fixed_input = saved_model.INPUT if kind.format == "savedmodel" else tflite.pixels_spec(model)
    _check_signature(input_signature, fixed_input)
    destination = choose_destination(filepath, kind)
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
    site = web.site_files() if kind.format == "web" else {}
    with destination.folder() as folder:
        if kind.format == "savedmodel":
            saved_model.write_saved_model(_loaded(model), search, folder)
        else:
            write_bundle(_loaded(model), search, kind.quantize, folder, destination.model_files)
        for name, content in site.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        size = sum(path.stat().st_size for path in folder.glob("*.tflite"))
    if site and size > _HEAVY_PAGE_BYTES and kind.quantize != "dynamic":
        logger.warning(
            "Every visitor of this page downloads %d MiB. --quantize dynamic makes it smaller.",
            size / 2**20,
        )
    return destination.path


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
