"""The summary of the training data that lets a model learn new words without that data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_caption.data.stream import Batch
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.detectors import directions
from keras_caption.tokens import PAD
from keras_caption.training.teacher_forcing import inputs_and_targets

_PHOTOS_FOR_THE_MEAN = 256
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
    encoder_moves = "pixels" in dataset.element_spec
    limit = min(wanted, _MAX_PHOTOS_TO_ENCODE) if encoder_moves else wanted
    photos: list[np.ndarray] = []
    features, captions = [], []
    for batch in dataset:
        real = np.any(batch["tokens"], axis=(1, 2))
        images = standardized(batch).numpy()[real]
        if len(photos) < _PHOTOS_FOR_THE_MEAN:
            features.append(images)
            captions += list(batch["tokens"].numpy()[real, 0])
        photos += list(directions(images).numpy())
        if len(photos) >= limit:
            break
    if not photos:  # A worker without a shard of its own.
        return
    tokens = tf.constant(keras.utils.pad_sequences(captions, padding="post")[:, None])
    for decoder in decoders:
        outputs, _ = outputs_of(decoder, tf.concat(features, axis=0), tokens)
        decoder.words.mean_output.assign(np.mean(outputs.numpy(), axis=0, dtype=np.float32))
        # A preset's photos stay behind the few of a fine-tuning, unless the encoder has moved.
        older = [] if encoder_moves else list(decoder.detectors.remembered())
        decoder.detectors.store(np.array(photos + older))
