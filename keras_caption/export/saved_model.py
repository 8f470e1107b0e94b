"""A SavedModel for TensorFlow Serving: image bytes in, captions out."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_caption.decoding.settings import SearchSettings
from keras_caption.export import parity
from keras_caption.export.destinations import (
    MARKER_FILE,
    SAVED_MODEL_MARKER,
    SAVED_MODEL_METADATA,
    WARMUP_FILE,
)
from keras_caption.export.exported import ExportedSavedModel
from keras_caption.export.graph_pixels import square_pixels
from keras_caption.export.pipeline import Job, Pipeline
from keras_caption.export.probes import probe_pixels
from keras_caption.text.tokens import END

INPUT = tf.TensorSpec([None], tf.string, name="image_bytes")

# Each output for the whole beam, and its name for the best caption alone.
_BEST = {"captions": "caption", "scores": "score", "confidence": "confidence"}
_PER_PHOTO = ("keywords",)
_SPACE = r"[\s\v\x1c-\x1f\x85\p{Z}]+"  # what Python's `strip` removes

Outputs = dict[str, Any]


def input_spec(model: Pipeline) -> tf.TensorSpec:
    return INPUT


def write(job: Job, folder: Path) -> None:
    signatures = _signatures(job.model, job.settings)
    # The archive finds the variables that the signatures use; tracking would store them twice.
    archive = keras.export.ExportArchive()
    for name, signature in signatures.items():
        archive.add_endpoint(name, signature, [INPUT])
    archive.write_out(str(folder), verbose=False)
    probe = probe_pixels(job.model.encoder.image_size)[0]
    _write_warmup(folder / WARMUP_FILE, signatures, tf.io.encode_jpeg(probe).numpy())
    (folder / MARKER_FILE).write_text(f"{SAVED_MODEL_MARKER}\n")
    (folder / SAVED_MODEL_METADATA).write_text(json.dumps(job.description(), indent=2) + "\n")


def check(job: Job, export: ExportedSavedModel) -> None:
    """On drawn pictures."""
    probes = probe_pixels(job.model.encoder.image_size)
    best = [beam[0] for beam in export.search(probes)]
    parity.same_captions(job.model, job.settings, probes, best)


def joined_text(pieces: tf.Tensor) -> tf.Tensor:
    """As `Tokenizer.decode` joins the last axis. A broken character would make invalid JSON."""
    text = tf.strings.unicode_transcode(tf.strings.reduce_join(pieces, axis=-1), "UTF-8", "UTF-8")
    return tf.strings.regex_replace(text, f"^{_SPACE}|{_SPACE}$", "")


@contextmanager
def served(folder: Path) -> Iterator[Callable[[str, Sequence[bytes]], Outputs]]:
    """`predict(signature, images)` in a session, which refuses some models that Python loads."""
    graph, on_cpu = tf.Graph(), tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    session = tf.compat.v1.Session(graph=graph, config=on_cpu)

    def predict(name: str, images: Sequence[bytes]) -> Outputs:
        outputs = {key: tensor.name for key, tensor in signatures[name].outputs.items()}
        return session.run(outputs, {signatures[name].inputs[INPUT.name].name: images})

    try:
        with graph.as_default():
            signatures = tf.compat.v1.saved_model.load(
                session, ["serve"], str(folder)
            ).signature_def
        yield predict
    finally:
        session.close()


def _signatures(
    model: Pipeline, settings: SearchSettings
) -> dict[str, Callable[[tf.Tensor], Outputs]]:
    generator, encoder = model.generator, model.encoder
    words = [piece.strip() for piece in generator.vocabulary.pieces]

    # A function of its own, so that the file holds one copy of this graph for all signatures.
    @tf.function(input_signature=[INPUT], autograph=False)
    def search(image_bytes: tf.Tensor) -> Outputs:
        pixels = square_pixels(image_bytes, encoder.image_size, encoder.resized_via)
        features = model.features(pixels)
        found = generator.search_graph(features, settings)
        if speller := model.speller(settings):
            captions = joined_text(tf.gather(speller.pieces, speller.piece_ids(found.tokens)))
        else:
            captions = joined_text(tf.gather(list(model.token_bytes), found.tokens))
        outputs = found.outputs()
        if "keywords" in outputs:
            outputs["keywords"] = tf.gather(words, outputs["keywords"])
        return {"features": features, "captions": captions, **outputs}

    def serving_default(image_bytes: tf.Tensor) -> Outputs:
        found = search(image_bytes)
        best = {one: found[beam][:, 0] for beam, one in _BEST.items() if beam in found}
        return best | {name: found[name] for name in _PER_PHOTO if name in found}

    def beam_search(image_bytes: tf.Tensor) -> Outputs:
        found = search(image_bytes)
        return {name: found[name] for name in (*_BEST, *_PER_PHOTO) if name in found}

    def attention(image_bytes: tf.Tensor) -> Outputs:
        found = search(image_bytes)
        tokens = found["tokens"][:, 0, : settings.max_length]
        maps = generator.attention_graph(found["features"], tokens, settings)
        maps *= tf.cast(tokens > END, tf.float32)[:, :, None]
        shape = [-1, settings.max_length, encoder.grid_size, encoder.grid_size]
        return {"words": tf.gather(words, tokens), "attention": tf.reshape(maps, shape)}

    offered = [serving_default, beam_search, *([attention] if generator.attends else [])]
    return {signature.__name__: signature for signature in offered}


def _write_warmup(path: Path, signatures: Iterable[str], image: bytes) -> None:
    """The requests that the server runs before it lets a new version take traffic.

    Each is a `PredictionLog`. The package that defines that message would replace TensorFlow.
    """
    tensor = tf.make_tensor_proto([image]).SerializeToString()
    inputs = _field(2, _field(1, INPUT.name.encode()) + _field(2, tensor))
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as records:
        for signature in signatures:
            model_spec = _field(1, _field(3, signature.encode()))
            records.write(_field(6, _field(1, model_spec + inputs)))  # predict_log.request


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited field of a protocol buffer."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
