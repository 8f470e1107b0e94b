"""A model's stages, and what they remember: learned words, names and confidence."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from keras_caption.decoding.confidence import Calibration, Confidence, signals
from keras_caption.decoding.naming import Naming
from keras_caption.decoding.placing import Placing
from keras_caption.decoding.rules import Beam
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.stage import Candidates, Request, Stage
from keras_caption.decoding.steering import UNSTEERED, known_phrases
from keras_caption.decoding.styling import Styling
from keras_caption.decoding.wording import words_of
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features, Standardize
from keras_caption.layers.learned_words import LearnedWords
from keras_caption.layers.memory import PhotoMemory
from keras_caption.layers.name_bank import NameBank
from keras_caption.text.tokenizer import Phrase
from keras_caption.text.tokens import UNKNOWN
from keras_caption.text.vocabulary import Vocabulary


class Stages:
    """Iterates over those that the model has, in their order. A new model has none."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        standardize: Standardize,
        decoder: Decoder,
        memory: PhotoMemory,
        learned_words: LearnedWords,
    ):
        self._vocabulary, self._standardize, self._decoder = vocabulary, standardize, decoder
        self.memory, self.learned_words = memory, learned_words
        self.calibration: Calibration | None = None  # Without one, captions have no confidence.
        self.names: NameBank | None = None
        self._naming = functools.lru_cache(maxsize=1)(Naming)
        self._preparing = threading.Lock()
        memory.on_familiarity_lost = self._fix_familiarity

    def __iter__(self) -> Iterator[Stage]:
        if self.learned_words.lexicon.terms:
            yield Placing(self.learned_words, self._vocabulary)
        if naming := self.naming():
            yield naming
        if self.calibration:
            yield Confidence(self.calibration, self._decoder, self.memory)
        yield from Styling.of(self._vocabulary)

    def use_names(self, bank: NameBank | None) -> None:
        self.names = bank
        self._vocabulary.set_appendix(words_of(bank) if bank else ())

    def naming(self) -> Naming | None:
        parts = self._vocabulary, self._standardize, self.memory, tuple(self.learned_words.ids)
        with self._preparing:
            return self._naming(self.names, *parts) if self.names else None

    def phrases(self, texts: Sequence[str]) -> tuple[Phrase, ...]:
        """For `include`. A name that the decoder cannot write has its token in the bank."""

        def phrase(text: str) -> Phrase:
            name = naming and isinstance(text, str) and naming.phrase(text)
            if name and not all(map(self._vocabulary.forms_of, text.split())):
                return name
            return known_phrases(self._vocabulary, [text])[0]

        naming = self.naming() if texts else None
        return tuple(dict.fromkeys(map(phrase, texts)))

    def readable(self, include: Sequence[Phrase], settings: SearchSettings) -> tuple[Phrase, ...]:
        """What the search must include so that the captions come to include these `phrases`."""
        naming = self.naming() if include else None
        return naming.readable(include, settings) if naming else tuple(include)

    def doubt_confidence(self) -> None:
        """For weights that are about to change."""
        if self.calibration:
            self.calibration = dataclasses.replace(self.calibration, is_current=False)

    @property
    def is_calibrated(self) -> bool:
        return bool(self.calibration and self.calibration.is_current)

    @property
    def names_anything(self) -> bool:
        """Whether the bank may say more than the learned names."""
        return bool(self.names and not self.names.only_learned)

    def signals(self, searched: Beam, features: Features, length_penalty: float) -> tf.Tensor:
        """What a calibration is fitted on."""
        is_own = searched.tokens < len(self._vocabulary)  # `Styling` may have changed the first.
        searched = searched._replace(tokens=tf.where(is_own, searched.tokens, UNKNOWN))
        candidates = Candidates(searched.tokens, searched)
        if naming := self.naming():
            settings = SearchSettings(length_penalty=length_penalty, names=False)
            candidates = naming(candidates, features, Request(settings, UNSTEERED))
        return signals(candidates, features, length_penalty, self._decoder, self.memory)

    def get_config(self) -> dict[str, Any]:
        """Their entries in the model's config."""
        return {
            "memory_size": self.memory.size,
            "detected": list(self.learned_words.ids),
            "lexicon": self.learned_words.lexicon.get_config(),
            "names": self.names and self.names.get_config(),
            "calibration": self.calibration and self.calibration.get_config(),
        }

    def restore(self, config: dict[str, Any]) -> None:
        self.learned_words.restore_lexicon(config["lexicon"])
        self.calibration = Calibration.from_config(config["calibration"], self._channels)

    def save_arrays(self, store: Any) -> None:
        """The names are no variables, so that training and its checkpoints pass them by."""
        for key, array in (self.names.arrays() if self.names else {}).items():
            store[key] = array

    def load_arrays(self, store: Any) -> None:
        if store.keys():
            self.use_names(NameBank.from_arrays(store, self._channels))

    def _fix_familiarity(self, usual: float) -> None:
        self.calibration = self.calibration and self.calibration.with_familiarity_fixed(usual)

    @property
    def _channels(self) -> int:
        return self._standardize.feature_shape[1]
