"""A model's stages, and what they remember: learned words, names and confidence."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from keras_caption.decoding.confidence import Calibration, signals
from keras_caption.decoding.naming import Footing, Namer, words_of
from keras_caption.decoding.placing import Placer
from keras_caption.decoding.rules import Beam
from keras_caption.decoding.stage import Candidates, Request, Stage
from keras_caption.decoding.styling import Styling
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features, Standardize
from keras_caption.layers.learned_words import LearnedWords
from keras_caption.layers.memory import PhotoMemory
from keras_caption.layers.name_bank import NameBank
from keras_caption.text.tokens import UNKNOWN
from keras_caption.text.vocabulary import Vocabulary

_OVERRULED = -10.0  # the log-odds of a decoder's sentence behind a composed caption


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
        self._namer = functools.lru_cache(maxsize=1)(Namer)
        self._preparing = threading.Lock()

    def __iter__(self) -> Iterator[Stage]:
        if self.learned_words.lexicon.terms:
            yield Placing(self.learned_words, self._vocabulary)
        if namer := self.namer():
            yield Naming(namer, self._standardize, self.memory)
        if self.calibration:
            yield Confidence(self.calibration, self._decoder, self.memory)
        yield from Styling.of(self._vocabulary)

    def use_names(self, bank: NameBank | None) -> None:
        self.names = bank
        self._vocabulary.set_appendix(words_of(bank) if bank else ())

    def namer(self) -> Namer | None:
        with self._preparing:
            own_words = tuple(self.learned_words.ids)
            return self._namer(self.names, self._vocabulary, own_words) if self.names else None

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
        agreement = 0.0
        if namer := self.namer():
            sight = namer.look(self._standardize.restored(features))
            agreement = namer.agreement(searched.tokens, sight)
        return signals(features, searched, length_penalty, self._decoder, self.memory, agreement)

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

    @property
    def _channels(self) -> int:
        return self._standardize.feature_shape[1]


@dataclasses.dataclass(frozen=True)
class Placing:
    learned_words: LearnedWords
    vocabulary: Vocabulary

    def __call__(self, candidates: Candidates, features: Features, request: Request) -> Candidates:
        placer = Placer(self.learned_words, self.vocabulary, request.steering)
        return candidates.rewritten(placer.place(candidates.tokens, features), request)


@dataclasses.dataclass(frozen=True)
class Naming:
    namer: Namer
    standardize: Standardize
    memory: PhotoMemory

    def __call__(self, candidates: Candidates, features: Features, request: Request) -> Candidates:
        namer, settings = self.namer, request.settings
        sight = namer.look(self.standardize.restored(features))
        if settings.names and not settings.start and not request.steering.include:
            totals, lengths = candidates.searched.totals_and_lengths(settings.length_penalty)
            footing = Footing(self.memory.likeness(features)[0], (totals / lengths)[:, :1])
            named = namer.rewritten(candidates.tokens, sight, footing, settings.exclude)
            candidates = candidates.rewritten(named, request)
        tokens = candidates.tokens
        notes = {
            "agreement": namer.agreement(tokens, sight),
            "is_composed": namer.is_composed(tokens),
            "composed_odds": namer.log_odds(tokens, sight),
        }
        return candidates._replace(keywords=namer.keywords(tokens, sight), notes=notes)


@dataclasses.dataclass(frozen=True)
class Confidence:
    calibration: Calibration
    decoder: Decoder
    memory: PhotoMemory

    def __call__(self, candidates: Candidates, features: Features, request: Request) -> Candidates:
        beam, notes = Beam(candidates.tokens, candidates.scores), candidates.notes
        penalty, agreement = request.settings.length_penalty, notes.get("agreement", 0.0)
        measured = signals(features, beam, penalty, self.decoder, self.memory, agreement)
        odds = self.calibration.log_odds(measured)
        if notes:
            odds = tf.where(notes["is_composed"][:, :1], _OVERRULED, odds)
            odds = tf.where(notes["is_composed"], notes["composed_odds"], odds)
        return candidates._replace(confidence=self.calibration.confidence(features, beam, odds))
