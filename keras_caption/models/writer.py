"""From batches of features to caption strings, tracing each kind of request once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.captions import Caption
from keras_caption.decoding.constraints import Phrase, automaton
from keras_caption.decoding.rules import IMPOSSIBLE, Captions
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.errors import CaptionError
from keras_caption.layers.noise import Noise
from keras_caption.models import inference
from keras_caption.tokens import END, UNKNOWN

if TYPE_CHECKING:
    from keras_caption.models.captioner import Captioner

_LANES_AT_ONCE = 512


class Explained(NamedTuple):
    caption: Caption
    pieces: list[str]  # they join into the caption's text
    attention: np.ndarray  # [pieces, rows, columns]


class Writer:
    def __init__(self, model: Captioner):
        self._model = model
        self._traced = functools.lru_cache(maxsize=8)(self._trace)

    def search(
        self, features: np.ndarray, settings: SearchSettings, include: Sequence[Phrase] = ()
    ) -> list[list[Caption]]:
        return self._texts(self._search(features, settings, include))

    def sample(
        self,
        features: np.ndarray,
        settings: SearchSettings,
        sampling: SamplingSettings,
        count: int,
        seed: tuple[int, int],
    ) -> list[list[Caption]]:
        draw = self._traced("draw", settings, sampling, count)
        return self._texts(draw(features.astype(np.float32), tf.constant(seed, tf.int32)))

    def explain(
        self, features: np.ndarray, settings: SearchSettings, include: Sequence[Phrase] = ()
    ) -> list[Explained]:
        """The best caption of each image, and where the model looked for each word."""
        found = self._search(features, settings, include)
        tokens = found.tokens[:, 0]
        maps = self._traced("attention", settings)(features.astype(np.float32), tokens).numpy()
        grid, pieces = self._model._encoder.grid_size, self._model.vocabulary._pieces
        return [
            Explained(
                captions[0],
                [pieces[token] for token in ids[ids > END]],
                attention[ids > END].reshape(-1, grid, grid),
            )
            for captions, ids, attention in zip(self._texts(found), tokens, maps, strict=True)
        ]

    def phrases(self, include: str | Sequence[str]) -> tuple[Phrase, ...]:
        """The ids of words that a caption must include."""
        texts = [include] if isinstance(include, str) else list(include)
        if not texts:
            return ()
        encoded = self._model.vocabulary.encode(texts).to_list()
        for text, ids in zip(texts, encoded, strict=True):
            if not ids or UNKNOWN in ids:
                raise CaptionError(
                    f"The model cannot write {text!r}: it is not in the vocabulary. "
                    "Teach it with `keras-caption learn` first."
                )
        return tuple(dict.fromkeys(tuple(ids) for ids in encoded))

    def _search(
        self, features: np.ndarray, settings: SearchSettings, include: Sequence[Phrase]
    ) -> Captions:
        inference.in_direction(self._model.decoders, settings.direction)
        lanes = settings.beam_width * len(automaton(include, len(self._model.vocabulary)))
        search = self._traced("search", settings, tuple(include))
        at_once = max(1, _LANES_AT_ONCE // lanes)
        parts = [
            search(features[start : start + at_once].astype(np.float32))
            for start in range(0, len(features), at_once)
        ]
        return tf.nest.map_structure(lambda *values: np.concatenate(values), *parts)

    def _texts(self, found: Captions) -> list[list[Caption]]:
        decode = self._model.vocabulary.decode
        captions = [
            [
                Caption(decode(ids), float(score))
                for ids, score in zip(lanes, scores, strict=True)
                if score > IMPOSSIBLE / 2
            ]
            for lanes, scores in zip(
                np.asarray(found.tokens), np.asarray(found.scores), strict=True
            )
        ]
        if not all(captions):
            raise CaptionError(
                "No caption satisfies the search's settings. Raise max_length or include fewer "
                "words; if neither applies, the model's weights are not finite."
            )
        return captions

    def _trace(self, kind: str, settings: SearchSettings, *options: Any) -> Callable[..., Any]:
        model = self._model
        decoders = list(model.decoders)
        signature = [tf.TensorSpec([None, *model._encoder.feature_shape])]

        def graph(features: tf.Tensor, *inputs: tf.Tensor) -> Any:
            features = model.standardize(features)
            if kind == "search":
                return inference.search(decoders, features, settings, *options)
            if kind == "draw":
                sampling, count = options
                return inference.draw(decoders, features, settings, sampling, count, Noise(*inputs))
            return inference.attention_maps(decoders[0], features, inputs[0], settings)

        if kind == "draw":
            signature.append(tf.TensorSpec([2], tf.int32))
        elif kind == "attention":
            signature.append(tf.TensorSpec([None, settings.max_length + 1], tf.int32))
        return tf.function(graph, autograph=False).get_concrete_function(*signature)
