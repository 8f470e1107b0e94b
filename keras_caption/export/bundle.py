"""The TFLite file with what a device needs beside it: tokens, metadata and a script."""

from __future__ import annotations

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np

from keras_caption.export import model_graph, parity, runtime, standalone, tflite
from keras_caption.export.destinations import BUNDLE_FORMAT, METADATA_FILE, SCRIPT_FILE, TOKENS_FILE
from keras_caption.export.exported import ExportedBundle
from keras_caption.export.pipeline import Job
from keras_caption.export.probes import probe_pixels
from keras_caption.images.photos import MAX_PIXELS
from keras_caption.storage.files import atomic_path, write_text
from keras_caption.text.tokens import END, PAD, START, UNKNOWN


def write(job: Job, folder: Path) -> None:
    """Writes the model and its companions into an empty folder."""
    files, signatures = job.model_files, {}
    for file_name in dict.fromkeys(files.values()):
        graph = tflite.convert(job, [name for name in files if files[name] == file_name])
        content = graph.content()
        with atomic_path(folder / file_name) as partial:
            partial.write_bytes(content)
        place = {"file": file_name, "min_runtime_version": graph.runtime_version}
        for name, tensors in tflite.describe_signatures(content).items():
            signatures[name] = tensors | place
    write_text(folder / METADATA_FILE, json.dumps(_metadata(job, signatures), indent=2) + "\n")
    # In base64, as a token may be a line break or half a character.
    lines = (base64.b64encode(token).decode() for token in job.model.token_bytes)
    write_text(folder / TOKENS_FILE, "".join(f"{line}\n" for line in lines))
    write_text(folder / SCRIPT_FILE, standalone.script())


def opened(folder: Path) -> ExportedBundle:
    """The model and its companions together, as a device would run them."""
    return ExportedBundle(runtime.Captioner(folder, interpreter=model_graph.interpreter))


def check(job: Job, export: ExportedBundle) -> None:
    """On drawn pictures."""
    model, settings, device = job.model, job.settings, export.device
    probes = probe_pixels(model.encoder.image_size)
    if job.quantize == "none":
        parity.same_captions(model, settings, probes, [beam[0] for beam in export.search(probes)])
        return
    features = np.stack([device.encode(probe) for probe in probes])
    parity.similar_features(model, probes, features)
    parity.similar_search(model, settings, features, device)


def _metadata(job: Job, signatures: dict[str, Any]) -> dict[str, Any]:
    speller = job.model.speller(job.settings)
    return {
        "format": BUNDLE_FORMAT,
        "format_version": runtime.FORMAT_VERSION,
        **job.description(),
        "quantize": job.quantize,
        "merges_tokens": job.model.merges_tokens,
        "max_pixels": MAX_PIXELS,
        "signatures": signatures,
        "special_ids": {"pad": PAD, "unknown": UNKNOWN, "start": START, "end": END},
        **({"sentence_pieces": speller.pieces} if speller else {}),
    }
