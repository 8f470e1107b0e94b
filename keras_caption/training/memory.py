"""The summary of the training data that lets a model learn new words without that data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_caption.data.stream import Batch
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.detectors import directions
from keras_caption.tokens import PAD
from keras_caption.training.teacher_forcing import inputs_and_targets

_PHOTOS_FOR_THE_MEAN = 512
_MAX_PHOTOS_TO_ENCODE = 256


def outputs_of(
    decoder: Decoder, features: tf.Tensor, tokens: tf.Tensor, embedding: tf.Tensor | None = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """At each real token, what the decoder projects `[tokens, width]`, and the target."""
    inputs, targets = inputs_and_targets(decoder.in_own_order(tokens))
    embedded, context = decoder.words.embed(inputs, embedding), decoder.read(features, None)
    hidden, _ = decoder.unroll(embedded, context, None, real=targets != PAD)
    real = tf.where(targets != PAD)
    return decoder.readout(tf.gather_nd(hidden, real), None), tf.gather_nd(targets, real)


def remember(
    decoders: Sequence[Decoder],
    dataset: tf.data.Dataset,
    standardized: Callable[[Batch], tf.Tensor],
) -> None:
    """Stores each decoder's mean output, and a sample of the photos as its detectors see them."""
    wanted = decoders[0].sizes.memory
    limit = min(wanted, _MAX_PHOTOS_TO_ENCODE) if "pixels" in dataset.element_spec else wanted
    outputs: list[list[tf.Tensor]] = [[] for _ in decoders]
    photos: list[np.ndarray] = []
    for batch in dataset:
        features, tokens = standardized(batch), batch["tokens"]
        if len(photos) < _PHOTOS_FOR_THE_MEAN:
            for decoder, seen in zip(decoders, outputs, strict=True):
                seen.append(outputs_of(decoder, features, tokens[:, :1])[0])
        photos += list(directions(features).numpy()[np.any(tokens, axis=(1, 2))])
        if len(photos) >= limit:
            break
    for decoder, seen in zip(decoders, outputs, strict=True):
        decoder.words.mean_output.assign(np.concatenate(seen).mean(axis=0, dtype=np.float32))
        decoder.detectors.store(np.array(photos))
