"""The table of export formats, and the options that go with each. Loads no TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_caption.errors import CaptionError
from keras_caption.export import destinations, web
from keras_caption.export.destinations import COMPANIONS, SAVED_MODEL_FILES, Destination
from keras_caption.storage.files import PathLike

QUANTIZATIONS = ("none", "float16", "dynamic")


class Format(NamedTuple):
    """The functions that need TensorFlow are given by name, as `module:function`.

    Attributes:
        writer: `(job, folder)` writes the export into an empty folder.
        opener: `(folder)` gives that export as an `Exported`.
        checker: `(job, exported)` raises unless it matches the Keras model on drawn pictures.
        input_spec: `(model)` gives the one input that the export takes.
        files: The names that it writes besides TFLite models, or glob patterns where they vary.
        destination: `(path, kind, next_version)` says how it takes its place.
        is_lite: Whether it holds a TFLite model, which can be quantised, split and merge tokens.
        keras_name: What Keras's own `export` calls it.
    """

    writer: str
    opener: str
    checker: str
    input_spec: str
    files: Callable[[], Sequence[str]]
    destination: Callable[[PathLike, ExportKind, bool], Destination]
    is_lite: bool
    keras_name: str | None = None


class ExportKind(NamedTuple):
    format: Format
    quantize: str
    split: bool
    merge_tokens: bool

    def destination(self, path: PathLike, next_version: bool = False) -> Destination:
        """With `next_version`, a SavedModel goes to a numbered folder below `path`."""
        return self.format.destination(path, self, next_version)


def _model_version(path: PathLike, kind: ExportKind, next_version: bool) -> Destination:
    place = destinations.NextVersion if next_version else destinations.SavedModelFolder
    return place(path, kind.format.files())


def _folder(path: PathLike, kind: ExportKind, next_version: bool) -> Destination:
    return destinations.BundleFolder(path, kind.format.files(), kind.split)


def _folder_or_file(path: PathLike, kind: ExportKind, next_version: bool) -> Destination:
    if Path(path).suffix != ".tflite":
        return _folder(path, kind, next_version)
    if kind.split:
        raise CaptionError(f"A split export is two files, so {path} cannot hold it. Name a folder.")
    return destinations.BundleFile(path, kind.format.files())


FORMATS = {
    "savedmodel": Format(
        writer="keras_caption.export.saved_model:write",
        opener="keras_caption.export.exported:ExportedSavedModel",
        checker="keras_caption.export.saved_model:check",
        input_spec="keras_caption.export.saved_model:input_spec",
        files=lambda: SAVED_MODEL_FILES,
        destination=_model_version,
        is_lite=False,
        keras_name="tf_saved_model",
    ),
    "tflite": Format(
        writer="keras_caption.export.bundle:write",
        opener="keras_caption.export.bundle:opened",
        checker="keras_caption.export.bundle:check",
        input_spec="keras_caption.export.tflite:input_spec",
        files=lambda: COMPANIONS,
        destination=_folder_or_file,
        is_lite=True,
        keras_name="litert",
    ),
    "web": Format(
        writer="keras_caption.export.web:write",
        opener="keras_caption.export.bundle:opened",
        checker="keras_caption.export.bundle:check",
        input_spec="keras_caption.export.tflite:input_spec",
        files=lambda: (*COMPANIONS, *web.site_names(), web.PART_NAMES),
        destination=_folder,
        is_lite=True,
    ),
}


def export_kind(
    name: str, quantize: str = "none", split: bool = False, merge_tokens: bool = False
) -> ExportKind:
    """Takes one of `FORMATS` or Keras's name for it, and refuses options that do not go with it."""
    known = {each.keras_name: each for each in FORMATS.values() if each.keras_name} | FORMATS
    if name not in known:
        raise CaptionError(f"format must be one of {tuple(known)}, but is {name!r}.")
    if quantize not in QUANTIZATIONS:
        raise CaptionError(f"quantize must be one of {QUANTIZATIONS}, but is {quantize!r}.")
    wishes = {"be split": split, "be quantised": quantize != "none", "merge tokens": merge_tokens}
    if not known[name].is_lite and (wish := next(filter(wishes.get, wishes), None)):
        raise CaptionError(
            f"Only the tflite format and the web format can {wish}. "
            "Choose one of them, or leave that out."
        )
    return ExportKind(known[name], quantize, split, merge_tokens)
