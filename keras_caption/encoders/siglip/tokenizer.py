"""Texts as SigLIP's text tower reads them. Loads no TensorFlow."""

from __future__ import annotations

import string
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_caption.encoders.registry import ENCODERS, TEXT_ENCODER

LENGTH = 64  # The tower has no mask and reads its last position, so all are needed.

_END = 1  # also the padding
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Tokenizer:
    """Texts to int32 ids `[texts, 64]`: the first 63 word pieces of each, then padding."""

    def __init__(self, pieces_file: Path | None = None) -> None:
        import sentencepiece  # Captioning needs only the vision tower.

        self._pieces = sentencepiece.SentencePieceProcessor(str(pieces_file or downloaded_pieces()))

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        ids = np.full((len(texts), LENGTH), _END, np.int32)
        for row, text in zip(ids, texts, strict=True):
            plain = " ".join(text.lower().translate(_NO_PUNCTUATION).split())
            pieces = self._pieces.encode(plain)[: LENGTH - 1]
            row[: len(pieces)] = pieces
        return ids


def downloaded_pieces() -> Path:
    from keras_caption.encoders.download import hub_file  # The hub's client is slow to load.

    return hub_file(ENCODERS[TEXT_ENCODER], "spiece.model")
