"""A SavedModel for TensorFlow Serving: image bytes in, captions out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_caption.captions import Caption
from keras_caption.decoding.settings import SearchSettings
from keras_caption.export import check
from keras_caption.export.graph_pixels import square_pixels
from keras_caption.export.pipeline import Pipeline
from keras_caption.export.warmup import write_warmup
from keras_caption.tokens import END, SPECIAL_TOKENS

INPUT = tf.TensorSpec([None], tf.string, name="image_bytes")

# Each output for the whole beam, and its name for the best caption alone.
_BEST = {"captions": "caption", "scores": "score", "confidence": "confidence"}

Outputs = dict[str, Any]


def write_saved_model(model: Pipeline, settings: SearchSettings, folder: Path) -> None:
    """Writes a new folder, and checks it with the loader that the server uses."""
    signatures = _signatures(model, settings)
    # The archive finds the variables that the signatures use; tracking would store them twice.
    archive = keras.export.ExportArchive()
    for name, signature in signatures.items():
        archive.add_endpoint(name, signature, [INPUT])
    archive.write_out(str(folder), verbose=False)
    probes = check.probe_pixels(model.encoder.image_size)
    write_warmup(folder, signatures, INPUT.name, tf.io.encode_jpeg(probes[0]).numpy())
    with served(folder) as predict:
        best = predict("serving_default", tf.io.encode_png(probes).numpy())
    pairs = zip(best["caption"], best["score"], strict=True)
    check.same_captions(model, settings, probes, [Caption(t.decode(), s) for t, s in pairs])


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

    # A function of its own, so that the file holds one copy of this graph for all signatures.
    @tf.function(input_signature=[INPUT], autograph=False)
    def search(image_bytes: tf.Tensor) -> Outputs:
        features = model.features(square_pixels(image_bytes, encoder.image_size))
        found = generator.search_graph(features, settings)
        pieces = tf.gather(*model.written(found, settings))
        captions = tf.strings.strip(tf.strings.reduce_join(pieces, axis=-1))
        confidence = model.confidence_output(features, found, settings)
        return {"features": features, "captions": captions, **found._asdict(), **confidence}

    def serving_default(image_bytes: tf.Tensor) -> Outputs:
        found = search(image_bytes)
        return {one: found[beam][:, 0] for beam, one in _BEST.items() if beam in found}

    def beam_search(image_bytes: tf.Tensor) -> Outputs:
        found = search(image_bytes)
        return {name: found[name] for name in _BEST if name in found}

    def attention(image_bytes: tf.Tensor) -> Outputs:
        found = search(image_bytes)
        tokens = found["tokens"][:, 0, : settings.max_length]
        maps = generator.attention_graph(found["features"], tokens, settings)
        maps *= tf.cast(tokens > END, tf.float32)[:, :, None]
        words = tf.constant([""] * len(SPECIAL_TOKENS) + list(generator.vocabulary.words))
        shape = [-1, settings.max_length, encoder.grid_size, encoder.grid_size]
        return {"words": tf.gather(words, tokens), "attention": tf.reshape(maps, shape)}

    offered = [serving_default, beam_search, *([attention] if generator.attends else [])]
    return {signature.__name__: signature for signature in offered}
