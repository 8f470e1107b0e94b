"""The kinds of export. Loads no TensorFlow."""

from typing import NamedTuple

from keras_caption.errors import CaptionError

FORMATS = ("savedmodel", "tflite", "web")
QUANTIZATIONS = ("none", "float16", "dynamic")

_KERAS_NAMES = {"tf_saved_model": "savedmodel", "litert": "tflite"}


class ExportKind(NamedTuple):
    format: str
    quantize: str
    split: bool
    merge_tokens: bool


def export_kind(
    name: str, quantize: str = "none", split: bool = False, merge_tokens: bool = False
) -> ExportKind:
    """Takes one of `FORMATS` or Keras's name for it, and refuses options that do not go with it."""
    format = _KERAS_NAMES.get(name, name)
    if format not in FORMATS:
        raise CaptionError(f"format must be one of {(*_KERAS_NAMES, *FORMATS)}, but is {name!r}.")
    if quantize not in QUANTIZATIONS:
        raise CaptionError(f"quantize must be one of {QUANTIZATIONS}, but is {quantize!r}.")
    wishes = {"be split": split, "be quantised": quantize != "none", "merge tokens": merge_tokens}
    if format == "savedmodel" and (wish := next(filter(wishes.get, wishes), None)):
        raise CaptionError(
            f"Only the tflite format and the web format can {wish}. "
            "Choose one of them, or leave that out."
        )
    return ExportKind(format, quantize, split, merge_tokens)
