"""What follows the search. A stage takes an image's candidates and returns candidates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import tensorflow as tf

from keras_caption.decoding.rules import Beam
from keras_caption.decoding.search import is_new_caption
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.steering import Steering
from keras_caption.layers.features import Features
from keras_caption.text.tokenizer import Phrase


class Request(NamedTuple):
    """What was asked of the search, to which a stage must keep too."""

    settings: SearchSettings
    steering: Steering
    distinct: bool = True  # Samples may repeat each other, and a beam's captions may not.
    include: Sequence[Phrase] = ()  # as asked for, with any names of a bank


class Candidates(NamedTuple):
    """Each image's captions, best first, with what the stages so far have added."""

    tokens: tf.Tensor  # [images, lanes, time]
    searched: Beam  # as the search left them. A caption keeps its score when it is rewritten.
    keywords: tf.Tensor | None = None  # [images, count]: ids, with 0 for none
    confidence: tf.Tensor | None = None  # [images, lanes]
    notes: Mapping[str, tf.Tensor] = MappingProxyType({})  # for later stages

    @property
    def scores(self) -> tf.Tensor:
        return self.searched.scores

    def rewritten(self, tokens: tf.Tensor, request: Request) -> Candidates:
        """Two captions may have differed only in a replaced word. The later one then stays."""
        if request.distinct:
            tokens = tf.where(is_new_caption(tokens)[:, :, None], tokens, self.tokens)
        return self._replace(tokens=tokens)

    def outputs(self) -> dict[str, tf.Tensor]:
        """A graph's output cannot be null, so a model without confidence or names lacks those."""
        names = ("tokens", "scores", "keywords", "confidence")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


# It is hashable, and equal to another only if both trace the same graph.
Stage = Callable[[Candidates, Features, Request], Candidates]
