"""The summary of the training data that lets a model learn new words without that data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_caption.data.stream import Batch
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.words import Words
from keras_caption.tokens import PAD
from keras_caption.training.teacher_forcing import inputs_and_targets

_LANES = 2  # Few captions of many images say more than the reverse.
_TOKENS_PER_SLOT = 5
_MAX_PHOTOS_TO_ENCODE = 256


def outputs_of(
    decoder: Decoder, features: tf.Tensor, tokens: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """At each real token, what the decoder projects `[tokens, width]`, and the target."""
    inputs, targets = inputs_and_targets(decoder.in_own_order(tokens))
    embedded = decoder.words.embed(inputs)
    hidden, _ = decoder.unroll(embedded, decoder.read(features, None), None, real=targets != PAD)
    real = tf.where(targets != PAD)
    return decoder.readout(tf.gather_nd(hidden, real), None), tf.gather_nd(targets, real)


def remember(
    decoders: Sequence[Decoder],
    dataset: tf.data.Dataset,
    standardized: Callable[[Batch], tf.Tensor],
) -> None:
    @tf.function(input_signature=[dataset.element_spec], autograph=False)
    def read(batch: Batch) -> list[tuple[tf.Tensor, tf.Tensor]]:
        features, tokens = standardized(batch), batch["tokens"][:, :_LANES]
        return [outputs_of(decoder, features, tokens) for decoder in decoders]

    batches, tokens, photos = [], 0, 0
    for batch in dataset:
        batches.append(read(batch))
        tokens += len(batches[-1][0][1])
        photos += len(batch.get("pixels", ()))
        if tokens >= _TOKENS_PER_SLOT * decoders[0].sizes.memory or photos >= _MAX_PHOTOS_TO_ENCODE:
            break
    for decoder, seen in zip(decoders, zip(*batches, strict=True), strict=True):
        outputs, targets = (np.concatenate(part) for part in zip(*seen, strict=True))
        _store(decoder.words, outputs.astype(np.float32), targets)


def _store(words: Words, outputs: np.ndarray, targets: np.ndarray) -> None:
    """Prefers the places of content words: it is there that a new word could intrude."""
    slots = words.memory.shape[0]
    weights = np.bincount(targets)[targets] ** -0.5
    chosen = np.random.default_rng(0).choice(
        len(targets), min(slots, len(targets)), replace=False, p=weights / weights.sum()
    )
    words.mean_output.assign(outputs.mean(axis=0))
    words.memory.assign(outputs[np.resize(chosen, slots)].astype(np.float16))
