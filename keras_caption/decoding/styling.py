"""The last stage: a capital and a full stop around words that an earlier stage put in."""

from __future__ import annotations

import dataclasses

import numpy as np
import tensorflow as tf

from keras_caption.decoding.stage import Candidates, Request
from keras_caption.layers.features import Features
from keras_caption.text.tokenizer import Tokenizer
from keras_caption.text.tokens import END, PAD
from keras_caption.text.written import WrittenVocabulary


@dataclasses.dataclass(frozen=True)
class Styling:
    """A decoder learns both from its captions. Names and learned words have neither."""

    vocabulary: WrittenVocabulary

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> list[Styling]:
        """The stage, if the model needs it."""
        if isinstance(tokenizer, WrittenVocabulary) and (tokenizer.appendix or tokenizer.learned):
            return [cls(tokenizer)] if any(tokenizer.style) else []
        return []

    def __call__(self, candidates: Candidates, features: Features, request: Request) -> Candidates:
        vocabulary, tokens = self.vocabulary, candidates.tokens
        if vocabulary.style.stop:
            stop = vocabulary.pieces.index(vocabulary.style.stop)
            is_open = (_before(tokens) >= len(vocabulary)) & (tokens == END)
            # A caption that fills every place has no room for a stop.
            is_open &= tokens[:, :, -1:] == PAD
            opened = tf.cast(is_open, tf.int32)
            tokens += (stop - END) * opened + END * _before(opened)
        if openings := vocabulary.openings():
            table = np.arange(len(vocabulary.pieces), dtype=np.int32)
            table[list(openings)] = list(openings.values())
            tokens = tf.concat([tf.gather(table, tokens[:, :, :1]), tokens[:, :, 1:]], axis=2)
        return candidates._replace(tokens=tokens)


def _before(values: tf.Tensor) -> tf.Tensor:
    return tf.pad(values[:, :, :-1], [[0, 0], [0, 0], [1, 0]])
