"""SigLIP's text side: its tokenizer, its tower, and the bridge to its photos' summaries."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import sentencepiece
import tensorflow as tf

from keras_caption.encoders.download import hub_file
from keras_caption.encoders.networks import float32_policy
from keras_caption.encoders.registry import ENCODERS
from keras_caption.encoders.text import Bridge, TextEncoder

BRIDGE_FILE = Path(__file__).with_name("siglip_bridge.npz")

_NAME = "siglip-base"
_LENGTH = 64  # The tower has no mask and reads its last position, so all are needed.
_END = 1  # also the padding
_TEXTS_AT_ONCE = 16
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@functools.cache
def text_encoder() -> TextEncoder:
    return TextEncoder(f"{_NAME}-text", TextTower, Bridge.read(BRIDGE_FILE))


class TextTower:
    """Texts to embeddings `[texts, 768]`. It reads the first 63 word pieces of each."""

    def __init__(self) -> None:
        from keras_caption.encoders.siglip import text_network  # KerasHub takes seconds to import.

        spec = ENCODERS[_NAME]
        self._pieces = sentencepiece.SentencePieceProcessor(str(hub_file(spec, "spiece.model")))
        with tf.init_scope(), float32_policy():
            network = text_network(spec, _LENGTH)
        self._embed = tf.function(
            lambda ids: network({"token_ids": ids}),
            [tf.TensorSpec([None, _LENGTH], tf.int32)],
            autograph=False,
        )

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        ids = np.full((len(texts), _LENGTH), _END, np.int32)
        for row, text in zip(ids, texts, strict=True):
            plain = " ".join(text.lower().translate(_NO_PUNCTUATION).split())
            pieces = self._pieces.encode(plain)[: _LENGTH - 1]
            row[: len(pieces)] = pieces
        batches = np.split(ids, range(_TEXTS_AT_ONCE, len(ids), _TEXTS_AT_ONCE))
        return np.concatenate([self._embed(batch) for batch in batches])
