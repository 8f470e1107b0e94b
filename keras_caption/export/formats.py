"""The kinds of export. Loads no TensorFlow."""

from keras_caption.errors import CaptionError

FORMATS = ("savedmodel", "tflite")
QUANTIZATIONS = ("none", "float16", "dynamic")

_KERAS_NAMES = {"tf_saved_model": "savedmodel", "litert": "tflite"}


def resolve_format(name: str, quantize: str) -> str:
    """One of `FORMATS`, from that or Keras's name for it, if it can be quantised so."""
    format = _KERAS_NAMES.get(name, name)
    if format not in FORMATS:
        raise CaptionError(f"format must be one of {(*_KERAS_NAMES, *FORMATS)}, but is {name!r}.")
    if quantize not in QUANTIZATIONS:
        raise CaptionError(f"quantize must be one of {QUANTIZATIONS}, but is {quantize!r}.")
    if format == "savedmodel" and quantize != "none":
        raise CaptionError("Only the tflite format can be quantised. Choose it, or leave that out.")
    return format
