"""From an encoder's features to captions."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding import forced, rules, search
from keras_caption.decoding.confidence import Calibration, signals
from keras_caption.decoding.naming import Footing, Namer, words_of
from keras_caption.decoding.placing import Placer
from keras_caption.decoding.rules import IMPOSSIBLE, Captions
from keras_caption.decoding.settings import (
    MAX_BEAM_WIDTH,
    SamplingSettings,
    SearchSettings,
    check_whole_number,
)
from keras_caption.decoding.speller import Speller
from keras_caption.decoding.steering import Phrase, Steering, known_phrases, steering_of
from keras_caption.decoding.steps import Stepper, captioning_stepper
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features, Standardize
from keras_caption.layers.learned_words import LearnedWords
from keras_caption.layers.memory import PhotoMemory
from keras_caption.layers.name_bank import NameBank
from keras_caption.layers.noise import Noise
from keras_caption.text.caption import Caption
from keras_caption.text.tokens import END, UNKNOWN
from keras_caption.text.vocabulary import Vocabulary

IMAGES_AT_ONCE = 128  # a good size for the batches of `best_texts`

_LANES_AT_ONCE = 512
_OVERRULED = -10.0  # the log-odds of a decoder's sentence behind a composed caption
# Such a decoder is cheap, and gains from a wider search. Chosen on the everyday val split.
_WITHOUT_A_GRID: dict[str, Any] = {"beam_width": 5, "no_repeat_ngram": 2}


class Explained(NamedTuple):
    caption: Caption
    pieces: list[str]  # they join into the caption's plain text
    attention: np.ndarray  # [pieces, rows, columns]


class Generator:
    """The `*_graph` methods take standardised `Features`; Python and both exports trace them.

    The others take packed arrays as an encoder gives them, and trace each kind of request once.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        standardize: Standardize,
        decoders: Sequence[Decoder],
        memory: PhotoMemory,
        learned_words: LearnedWords,
    ):
        self.vocabulary, self.standardize, self.decoders = vocabulary, standardize, list(decoders)
        self.memory, self.learned_words = memory, learned_words
        usual = {} if self.reads_grid else _WITHOUT_A_GRID
        self.defaults = SearchSettings(max_length=vocabulary.max_length, **usual)
        self.calibration: Calibration | None = None  # Without one, captions have no confidence.
        self.names: NameBank | None = None
        # The tokens whose words may follow themselves. Until `fit` has seen captions, all may.
        self.doubled: frozenset[int] | None = None
        self._functions = functools.lru_cache(maxsize=8)(self._trace)
        self._steering = functools.lru_cache(maxsize=8)(functools.partial(steering_of, vocabulary))
        self._speller = functools.lru_cache(maxsize=1)(functools.partial(Speller, vocabulary))
        self._namer = functools.lru_cache(maxsize=1)(Namer)
        self._preparing = threading.RLock()  # Threads wait for one of them to fill these caches.

    def speller(self) -> Speller:
        with self._preparing, tf.init_scope():
            return self._speller(self.vocabulary.spelling)

    def use_names(self, bank: NameBank | None) -> None:
        self.names = bank
        self.vocabulary.set_appendix(words_of(bank) if bank else ())
        self._functions.cache_clear()
        self._speller.cache_clear()

    def namer(self) -> Namer | None:
        with self._preparing:
            own_words = tuple(self.learned_words.ids)
            return self._namer(self.names, self.vocabulary, own_words) if self.names else None

    def doubt_confidence(self) -> None:
        """For weights that are about to change."""
        if self.calibration:
            self.calibration = dataclasses.replace(self.calibration, is_current=False)

    def allow_doubling(self, tokens: Iterable[int]) -> None:
        """From now on, only these and the ones allowed before may follow themselves."""
        doubled = frozenset(tokens).union(self.doubled or ())
        if doubled != self.doubled:
            self.doubled = doubled
            self._functions.cache_clear()

    @property
    def is_calibrated(self) -> bool:
        return bool(self.calibration and self.calibration.is_current)

    @property
    def has_extras(self) -> bool:
        return bool(self.calibration or self.names)

    @property
    def names_anything(self) -> bool:
        """Whether the bank may say more than the learned names."""
        return bool(self.names and not self.names.only_learned)

    @property
    def reads_grid(self) -> bool:
        return bool(self.decoders[0].sizes.locations)

    @property
    def attends(self) -> bool:
        return self.decoders[0].attends

    def require_attention(self) -> None:
        if not self.attends:
            raise CaptionError(
                "This model has no attention to show. Use a soft, hard or transformer model that "
                "reads a grid, such as the preset flickr8k-large."
            )

    def settings(self, num_captions: int | None = None, /, **changes: Any) -> SearchSettings:
        """The defaults with some changed, and wide enough for so many captions. `None` keeps."""
        known = [field.name for field in dataclasses.fields(SearchSettings)]
        if unknown := changes.keys() - known:
            raise TypeError(f"Unknown settings {sorted(unknown)}. The search takes {known}.")
        given = {name: value for name, value in changes.items() if value is not None}
        if num_captions is not None:
            check_whole_number("num_captions", num_captions, 1, MAX_BEAM_WIDTH)
            width = given.setdefault("beam_width", max(num_captions, self.defaults.beam_width))
            if 0 < width < num_captions:
                raise CaptionError(
                    f"num_captions ({num_captions}) cannot exceed beam_width ({width})."
                )
        settings = dataclasses.replace(self.defaults, **given)
        self.in_direction(settings.direction)
        self.steering(settings)
        return settings

    def phrases(self, include: str | Sequence[str]) -> tuple[Phrase, ...]:
        """The ids of words that a caption must include."""
        texts = [include] if isinstance(include, str) else list(include)
        return known_phrases(self.vocabulary, texts)

    def steering(self, settings: SearchSettings, include: Sequence[Phrase] = ()) -> Steering:
        # Words are looked up now, even while an export is traced.
        with self._preparing, tf.init_scope():
            return self._steering(settings, tuple(include), self.doubled)

    def search(
        self, packed: np.ndarray, settings: SearchSettings, include: Sequence[Phrase] = ()
    ) -> list[list[Caption]]:
        return self._texts(self._search(packed, settings, include), packed, settings)

    def best_texts(
        self, batches: Iterable[np.ndarray], settings: SearchSettings, limit: int | None = None
    ) -> list[str]:
        """The best caption of each image, or of the first so many, plainly written for scoring."""
        plain = dataclasses.replace(settings, sentence=False)
        beams = itertools.chain.from_iterable(self.search(batch, plain) for batch in batches)
        return [beam[0].text for beam in itertools.islice(beams, limit)]

    def best_with_signals(self, packed: np.ndarray) -> tuple[list[str], np.ndarray]:
        """What a calibration is fitted on: the decoder's own best captions and their signals."""
        found = self._search(packed, dataclasses.replace(self.defaults, names=False), ())
        features, namer = self.standardize(packed), self.namer()
        sight = namer and namer.look(self.standardize.restored(features))
        agreement = namer.agreement(found.tokens, sight) if namer and sight else 0.0
        measured = self._signals(features, found, self.defaults, agreement)
        return [self.vocabulary.decode(ids) for ids in found.tokens[:, 0]], measured.numpy()[:, 0]

    def sample(
        self,
        packed: np.ndarray,
        settings: SearchSettings,
        sampling: SamplingSettings,
        count: int,
        seed: int,
    ) -> list[list[Caption]]:
        draw = self._traced(self._sample_graph, (settings, sampling, count), (2,))
        drawn = draw(packed.astype(np.float32), tf.constant([seed % 2**31, 0]))
        return self._texts(drawn, packed, settings)

    def explain(
        self, packed: np.ndarray, settings: SearchSettings, include: Sequence[Phrase] = ()
    ) -> list[Explained]:
        """The best caption of each image, and where the model looked for each word."""
        found = self._search(packed, settings, include)
        tokens = found.tokens[:, 0]
        attention = self._traced(self.attention_graph, (settings,), (None, tokens.shape[1]))
        maps = attention(packed.astype(np.float32), tokens).numpy()
        beams = self._texts(found, packed, settings)
        side = round(maps.shape[-1] ** 0.5)
        return [
            Explained(
                captions[0],
                [self.vocabulary.pieces[token] for token in ids[ids > END]],
                weights[ids > END].reshape(-1, side, side),
            )
            for captions, ids, weights in zip(beams, tokens, maps, strict=True)
        ]

    def steppers(self, features: Features, settings: SearchSettings) -> list[Stepper]:
        return [
            captioning_stepper(decoder, self.learned_words, features, settings.likeliest_location)
            for decoder in self.in_direction(settings.direction)
        ]

    def search_graph(
        self, features: Features, settings: SearchSettings, include: Sequence[Phrase] = ()
    ) -> Captions:
        steering = self.steering(settings, include)
        found = search.search(self.steppers(features, settings), settings, steering)
        placed = self.with_learned_words(found.tokens, features, steering)
        if placed is not found.tokens:
            # Two captions may have differed only in the word that was replaced.
            placed = tf.where(search.is_new_caption(placed)[:, :, None], placed, found.tokens)
        named = placed if include else self.with_names(placed, found, features, settings)
        if named is not placed:
            named = tf.where(search.is_new_caption(named)[:, :, None], named, placed)
        return found._replace(tokens=named)

    def with_names(
        self, tokens: tf.Tensor, found: Captions, features: Features, settings: SearchSettings
    ) -> tf.Tensor:
        if not settings.names or settings.start or not (namer := self.namer()):
            return tokens
        sight = namer.look(self.standardize.restored(features))
        totals, lengths = found.totals_and_lengths(settings.length_penalty)
        footing = Footing(self.memory.likeness(features)[0], (totals / lengths)[:, :1])
        return namer.rewritten(tokens, sight, footing, settings.exclude)

    def with_learned_words(
        self, tokens: tf.Tensor, features: Features, steering: Steering
    ) -> tf.Tensor:
        if not self.learned_words.lexicon.terms:
            return tokens
        return Placer(self.learned_words, len(self.vocabulary), steering).place(tokens, features)

    def extras_graph(
        self, features: Features, found: Captions, settings: SearchSettings
    ) -> dict[str, tf.Tensor]:
        """What only some models give of a search's captions.

        `confidence` is `[images, lanes]`. `keywords` is `[images, count]`: ids, with 0 for none.
        """
        extras, namer = {}, self.namer()
        sight = namer and namer.look(self.standardize.restored(features))
        if namer and sight:
            extras["keywords"] = namer.keywords(found.tokens, sight)
        if self.calibration:
            agreement = namer.agreement(found.tokens, sight) if namer and sight else 0.0
            odds = self.calibration.log_odds(self._signals(features, found, settings, agreement))
            if namer and sight:
                composed = namer.is_composed(found.tokens)
                odds = tf.where(composed[:, :1], _OVERRULED, odds)
                odds = tf.where(composed, namer.log_odds(found.tokens, sight), odds)
            extras["confidence"] = self.calibration.confidence(features, found, odds)
        return extras

    def score_graph(
        self, features: Features, tokens: tf.Tensor, settings: SearchSettings
    ) -> tf.Tensor:
        """`[images, lanes]`: what a search would score the captions `[images, lanes, time]`."""
        totals = search.mean_log_probability(self.steppers(features, settings), tokens)
        return rules.scored(tokens, totals, settings.length_penalty).scores

    def attention_graph(
        self, features: Features, tokens: tf.Tensor, settings: SearchSettings
    ) -> tf.Tensor:
        """`[images, time, locations]` for one caption per image, `tokens` `[images, time]`."""
        decoder = self.decoders[0]
        tokens = tf.where(tokens < len(self.vocabulary), tokens, UNKNOWN)  # It reads no names.
        stepper = captioning_stepper(
            decoder, self.learned_words, features, settings.likeliest_location
        )
        state = stepper.start(1, tokens.shape[1])
        return forced.attention(stepper.step, state, tokens[:, None], decoder.sizes.locations)[:, 0]

    def _sample_graph(
        self, features: Features, seed: tf.Tensor, settings: SearchSettings, *options: Any
    ) -> Captions:
        sampling, count = options
        first = self.steppers(features, settings)[0]
        steering = self.steering(settings)
        drawn = search.draw(first, settings, sampling, count, Noise(seed), steering)
        placed = self.with_learned_words(drawn.tokens, features, steering)
        return drawn._replace(tokens=self.with_names(placed, drawn, features, settings))

    def in_direction(self, direction: str) -> list[Decoder]:
        chosen = [
            decoder
            for decoder in self.decoders
            if direction in ("both", "backward" if decoder.backward else "forward")
        ]
        if not chosen:
            raise CaptionError("Only a bidirectional model, such as blstm, can write backward.")
        return chosen

    def _signals(
        self, features: Features, found: Captions, settings: SearchSettings, agreement: Any
    ) -> tf.Tensor:
        penalty, decoder = settings.length_penalty, self.decoders[0]
        return signals(features, found, penalty, decoder, self.memory, agreement)

    def _search(
        self, packed: np.ndarray, settings: SearchSettings, include: Sequence[Phrase]
    ) -> Captions:
        steering, size = self.steering(settings, include), len(self.vocabulary)
        writing = self.in_direction(settings.direction)
        states = max(len(search.automaton_of(steering, size, each.backward)) for each in writing)
        lanes = settings.beam_width * states
        traced = self._traced(self.search_graph, (settings, tuple(include)))
        at_once = max(1, _LANES_AT_ONCE // lanes)
        parts = [
            traced(packed[start : start + at_once].astype(np.float32))
            for start in range(0, len(packed), at_once)
        ]
        return tf.nest.map_structure(lambda *values: np.concatenate(values), *parts)

    def _texts(
        self, found: Captions, packed: np.ndarray, settings: SearchSettings
    ) -> list[list[Caption]]:
        tokens, scores = np.asarray(found.tokens), np.asarray(found.scores)
        extras = {}
        if self.has_extras:  # Standardising a grid again takes time.
            extras = self.extras_graph(self.standardize(packed), found, settings)
        confidences = np.broadcast_to(np.asarray(extras.get("confidence")), scores.shape).tolist()
        keywords: list[tuple[str, ...] | None] = [None] * len(tokens)
        if "keywords" in extras:
            ids = extras["keywords"].numpy()
            keywords = [tuple(self.vocabulary.decode([i]) for i in row if i) for row in ids]
        rows = tokens.reshape(-1, tokens.shape[-1])
        texts = (
            self.speller().sentences(rows)
            if settings.sentence
            else map(self.vocabulary.decode, rows)
        )
        captions = [
            [
                Caption(text, float(score), confidence, words)
                for text, score, confidence in zip(*beam, strict=True)
                if score > IMPOSSIBLE / 2
            ]
            for words, *beam in zip(
                keywords,
                np.reshape([*texts], scores.shape).tolist(),
                scores,
                confidences,
                strict=True,
            )
        ]
        if not all(captions):
            raise CaptionError(
                "No caption satisfies the search's settings. Raise max_length, or ask for fewer "
                "words with include, start and exclude; if none of that applies, "
                "the model's weights are not finite."
            )
        return captions

    def _traced(self, *request: Any) -> Callable[..., Any]:
        with self._preparing:
            return self._functions(*request)

    def _trace(
        self, graph: Callable[..., Any], options: tuple[Any, ...], *integer_shapes: Any
    ) -> Callable[..., Any]:
        """`graph(features, *integer tensors, *options)` as a function of the tensors."""

        def of_tensors(packed: tf.Tensor, *integers: tf.Tensor) -> Any:
            return graph(self.standardize(packed), *integers, *options)

        signature = [tf.TensorSpec([None, *self.standardize.feature_shape])]
        signature += [tf.TensorSpec(shape, tf.int32) for shape in integer_shapes]
        return tf.function(of_tensors, autograph=False).get_concrete_function(*signature)
