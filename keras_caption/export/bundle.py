"""The TFLite file with what a device needs beside it: words, metadata and a script."""

from __future__ import annotations

import dataclasses
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.export import parity, runtime, standalone, tflite
from keras_caption.export.destinations import (
    BUNDLE_FORMAT,
    METADATA_FILE,
    SCRIPT_FILE,
    VOCABULARY_FILE,
)
from keras_caption.export.pipeline import Job
from keras_caption.images.photos import MAX_PIXELS
from keras_caption.storage.files import atomic_path, write_text
from keras_caption.text.tokens import END, PAD, START, UNKNOWN


def write(job: Job, folder: Path) -> None:
    """Writes the model and its companions into an empty folder."""
    tokens, files = job.model.tokens, job.model_files
    if broken := [token for token in tokens if "\n" in token or "\r" in token]:
        raise CaptionError(f"The word {broken[0]!r} has a line break. Remove it from the words.")
    signatures = {}
    for file_name in dict.fromkeys(files.values()):
        flatbuffer = tflite.convert(job, [name for name in files if files[name] == file_name])
        with atomic_path(folder / file_name) as partial:
            partial.write_bytes(flatbuffer)
        place = {"file": file_name, "min_runtime_version": tflite.min_runtime_version(flatbuffer)}
        for name, tensors in tflite.describe_signatures(flatbuffer).items():
            signatures[name] = tensors | place
    write_text(folder / METADATA_FILE, json.dumps(_metadata(job, signatures), indent=2) + "\n")
    write_text(folder / VOCABULARY_FILE, "".join(f"{token}\n" for token in tokens))
    write_text(folder / SCRIPT_FILE, standalone.script())


def check(job: Job, folder: Path) -> None:
    """Runs the model and its companions together, as a device would."""
    model, settings, device = job.model, job.settings, _open(folder)
    probes = parity.probe_pixels(model.encoder.image_size)
    features = np.stack([device.encode(probe) for probe in probes])
    beams = [device.outputs(row) for row in features]
    if job.quantize == "none":
        parity.same_captions(model, settings, probes, [device.beam(beam)[0] for beam in beams])
        return
    tokens, scores = (np.stack([beam[name][0] for beam in beams]) for name in ("tokens", "scores"))
    parity.similar_features(model, probes, features)
    parity.similar_search(model, settings, features, tokens, scores)


def _metadata(job: Job, signatures: dict[str, Any]) -> dict[str, Any]:
    model, settings, files = job.model, job.settings, job.model_files
    words = list(enumerate(model.pieces))[END + 1 :]
    is_split = files.get("encode") != files["search"]
    return {
        "format": BUNDLE_FORMAT,
        # Readers of version 1 know only one model file.
        **({"format_version": 2} if is_split else {"format_version": 1, "model": files["encode"]}),
        "architecture": model.architecture,
        "encoder": model.encoder.name,
        "quantize": job.quantize,
        "merges_tokens": model.merges_tokens,
        "image_size": model.encoder.image_size,
        "max_pixels": MAX_PIXELS,
        "search": dataclasses.asdict(settings),
        "calibrated": model.generator.stages.is_calibrated,
        "signatures": signatures,
        "special_ids": {"pad": PAD, "unknown": UNKNOWN, "start": START, "end": END},
        "no_space_before": [index for index, piece in words if not piece.startswith(" ")],
        **({"sentence_pieces": model.generator.speller().pieces} if settings.sentence else {}),
    }


def _open(folder: Path) -> runtime.Captioner:
    """ai-edge-litert is optional where a model is exported, as TensorFlow has an interpreter."""
    try:
        return runtime.Captioner(folder)
    except ImportError:
        with warnings.catch_warnings(action="ignore"):  # that it is deprecated
            return runtime.Captioner(folder, interpreter=tf.lite.Interpreter)
