"""SigLIP's text side: its tokenizer and tower, and the bridge to its photos' summaries."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_caption.encoders.networks import float32_policy
from keras_caption.encoders.registry import ENCODERS, TEXT_ENCODER
from keras_caption.encoders.siglip.tokenizer import LENGTH, Tokenizer
from keras_caption.encoders.siglip.towers import text_tower
from keras_caption.encoders.text import Bridge, TextEncoder

BRIDGE_FILE = Path(__file__).with_name("bridge.npz")

_TEXTS_AT_ONCE = 16


@functools.cache
def text_encoder() -> TextEncoder:
    return TextEncoder(f"{TEXT_ENCODER}-text", TextTower, Bridge.read(BRIDGE_FILE))


class TextTower:
    """Texts to embeddings `[texts, 768]`.

    Attributes:
        network: The Keras model from the `Tokenizer`'s ids, which also converts to TFLite.
    """

    def __init__(self) -> None:
        self._tokenizer = Tokenizer()
        with tf.init_scope(), float32_policy():
            self.network = text_tower(ENCODERS[TEXT_ENCODER])
        signature = [tf.TensorSpec([None, LENGTH], tf.int32)]
        self._embed = tf.function(lambda ids: self.network(ids), signature, autograph=False)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        ids = self._tokenizer(texts)
        batches = np.split(ids, range(_TEXTS_AT_ONCE, len(ids), _TEXTS_AT_ONCE))
        return np.concatenate([self._embed(batch) for batch in batches])
