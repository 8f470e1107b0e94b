"""The TFLite file with what a device needs beside it: words, metadata and a script."""

from __future__ import annotations

import dataclasses
import inspect
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.captions import Caption
from keras_caption.data import pixels
from keras_caption.data.images import MAX_PIXELS
from keras_caption.decoding.settings import SearchSettings
from keras_caption.errors import CaptionError
from keras_caption.export import check, runtime, tflite
from keras_caption.export.ownership import FORMAT, METADATA_FILE, SCRIPT_FILE, VOCABULARY_FILE
from keras_caption.export.pipeline import Pipeline
from keras_caption.export.runtime_version import min_runtime_version
from keras_caption.files import atomic_path, write_text
from keras_caption.tokens import END, PAD, START, UNKNOWN

_PIXELS_IMPORT = "from keras_caption.data.pixels import square_pixels, upright_rgb\n"


def write_bundle(
    model: Pipeline, settings: SearchSettings, quantize: str, folder: Path, files: dict[str, str]
) -> None:
    """Writes the model and its companions into an empty folder, and checks them together.

    Args:
        files: The name of each signature's file, which they may share.
    """
    tokens = model.generator.vocabulary.tokens
    if broken := [token for token in tokens if "\n" in token or "\r" in token]:
        raise CaptionError(f"The word {broken[0]!r} has a line break. Remove it from the words.")
    metadata = _metadata(model, settings, quantize, files)
    for file_name in dict.fromkeys(files.values()):
        signatures = [name for name in files if files[name] == file_name]
        flatbuffer = tflite.convert(model, settings, quantize, signatures)
        with atomic_path(folder / file_name) as partial:
            partial.write_bytes(flatbuffer)
        for name in signatures:
            metadata["signatures"][name].update(
                file=file_name, min_runtime_version=min_runtime_version(flatbuffer)
            )
    write_text(folder / METADATA_FILE, json.dumps(metadata, indent=2) + "\n")
    write_text(folder / VOCABULARY_FILE, "".join(f"{token}\n" for token in tokens))
    write_text(folder / SCRIPT_FILE, _script())
    check_bundle(model, settings, quantize, folder)


def _script() -> str:
    """`runtime.py`, with the source of `pixels.py` in place of its import."""
    _, _, definitions = inspect.getsource(pixels).split('"""', 2)
    return inspect.getsource(runtime).replace(_PIXELS_IMPORT, definitions.lstrip() + "\n")


def _metadata(
    model: Pipeline, settings: SearchSettings, quantize: str, files: dict[str, str]
) -> dict[str, Any]:
    def tensor(dtype: str, *shape: int) -> dict[str, Any]:
        return {"shape": [1, *shape], "dtype": dtype}

    size, beams = model.encoder.image_size, settings.beam_width
    features = {"features": tensor("float32", *model.encoder.feature_shape)}
    found = {
        "tokens": tensor("int32", beams, settings.max_length + 1),
        "scores": tensor("float32", beams),
        **({"confidence": tensor("float32", beams)} if model.generator.calibration else {}),
    }
    spelling = {}
    if settings.sentence:
        found["sentence_tokens"] = found["tokens"]
        spelling["sentence_pieces"] = model.generator.speller().pieces
    words = list(enumerate(model.generator.vocabulary.pieces))[END + 1 :]
    is_split = files["encode"] != files["search"]
    return {
        "format": FORMAT,
        # Readers of version 1 know only one model file.
        **({"format_version": 2} if is_split else {"format_version": 1, "model": files["encode"]}),
        "architecture": model.architecture,
        "encoder": model.encoder.name,
        "quantize": quantize,
        "merges_tokens": model.merges_tokens,
        "image_size": size,
        "max_pixels": MAX_PIXELS,
        "search": dataclasses.asdict(settings),
        "signatures": {
            "encode": {"inputs": {"pixels": tensor("float32", size, size, 3)}, "outputs": features},
            "search": {"inputs": features, "outputs": found},
        },
        "special_ids": {"pad": PAD, "unknown": UNKNOWN, "start": START, "end": END},
        "no_space_before": [index for index, piece in words if not piece.startswith(" ")],
        **spelling,
    }


def check_bundle(model: Pipeline, settings: SearchSettings, quantize: str, folder: Path) -> None:
    device = _open(folder)
    probes = check.probe_pixels(model.encoder.image_size)
    features = np.stack([device.encode(probe) for probe in probes])
    beams = [device.outputs(row) for row in features]
    tokens, scores = (np.stack([beam[name][0] for beam in beams]) for name in ("tokens", "scores"))
    if quantize == "none":
        best = [Caption(device.texts(beam)[0], beam["scores"][0]) for beam in beams]
        check.same_captions(model, settings, probes, best)
    else:
        check.similar_features(model, probes, features)
        check.similar_search(model, settings, features, tokens, scores)


def _open(folder: Path) -> runtime.Captioner:
    """ai-edge-litert is optional where a model is exported, as TensorFlow has an interpreter."""
    try:
        return runtime.Captioner(folder)
    except ImportError:
        with warnings.catch_warnings(action="ignore"):  # that it is deprecated
            return runtime.Captioner(folder, interpreter=tf.lite.Interpreter)
