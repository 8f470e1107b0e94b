"""What a bank of names sees in a photo, as a sentence for a language model to read.

Such are "It shows a starfish." and "It may show a drawing of a bird, perhaps a magpie." Shapes are
fixed, and only ops that TFLite has built in are used.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding.keywords import keywords_of
from keras_caption.decoding.recognition import Recognition, Recognizer, flag, ones, only
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.stage import Candidates, Request
from keras_caption.decoding.wording import Wording, words_of
from keras_caption.layers.features import Features
from keras_caption.layers.name_bank import MEDIUM, PERSON, PRIMATE, NameBank
from keras_caption.text.byte_pairs import BytePairs
from keras_caption.text.tokenizer import Phrase

SLOTS = 18  # tokens; a shorter hint is filled up in front
# Chosen on every second photo of the things.
SURE, DOUBTFUL = 0.6, 0.2
_VAGUENESS, _VAGUENESS_OF_A_BROADER_WORD = 0.3, 0.07
_FOR_A_LEARNED_NAME = 2.0
# Only their broader words are everyday ones: "a bird, perhaps a magpie".
_LIVING = ("mammal", "bird", "swimmer", "crawler", "plant", PRIMATE)
_PERHAPS_A_PERSON = -0.01

_LINKS = ("It shows", "It may show", " of", ", perhaps", " a", " an", ".")
_LONGEST_NAME = 7  # tokens


class Hint(NamedTuple):
    """Each is `[images, 1]`, and 0 stands for none."""

    name: tf.Tensor
    guess: tf.Tensor  # a kind of it, which is less sure
    chance: tf.Tensor  # of the name
    medium: tf.Tensor  # such as "a painting", among the bank's words


class Hints:
    """It is also a stage, which adds keywords and the signals that confidence needs."""

    def __init__(self, bank: NameBank, tokenizer: BytePairs):
        self.bank, self._tokenizer = bank, tokenizer
        self._recognizer, self._wording = Recognizer(bank), Wording(bank, tokenizer)
        self._texts = ["", *(f" {word}" for word in words_of(bank)), *_LINKS]
        self._link = {text: index for index, text in enumerate(self._texts) if text in _LINKS}
        self._spellings = np.zeros((len(self._texts), _LONGEST_NAME), np.int32)
        for row, text in zip(self._spellings, self._texts, strict=True):
            ids = tokenizer.ids_of(text)[:_LONGEST_NAME]
            row[: len(ids)] = ids
        articles = (self._link.get(f" {name.article}", 0) for name in bank.names)
        self._articles = np.array([0, *articles], np.int32)

    def recognize(self, features: Features) -> Recognition:
        summary = features.summary[:, : self.bank.embeddings.shape[1]]
        return self._recognizer(tf.cast(summary, tf.float32))

    def hint(self, recognition: Recognition) -> Hint:
        """The name that says most for its risk. If that is unsure, its broader word comes first."""
        bank, is_learned = self.bank, self.bank.among(self.bank.learned)
        worth = np.exp(-_VAGUENESS * bank.breadths) * np.where(is_learned, _FOR_A_LEARNED_NAME, 1)
        exact = recognition.best((worth * (bank.groups != PERSON)).astype(np.float32), 1)
        lineage = tf.gather(bank.lineages, exact[:, 0])
        safe_worth = np.exp(-_VAGUENESS_OF_A_BROADER_WORD * bank.breadths)
        safety = recognition.chance_of(lineage) * tf.gather(safe_worth, lineage)
        safe = tf.gather(lineage, tf.math.top_k(safety).indices, batch_dims=1)
        may_hedge = flag(np.isin(bank.groups, _LIVING) & ~is_learned, exact)
        hedges = may_hedge & (recognition.chance_of(exact) < SURE) & (safe != exact)
        name = tf.where(hedges, safe, exact)
        medium = self._wording.cue(recognition, MEDIUM, name, self._wording.allowed(()))
        medium = only((recognition.drawn > 0) & (medium > 0), medium - self._wording.first_name + 1)
        return Hint(name, only(hedges, exact), recognition.chance_of(name), medium)

    def phrases(self, hint: Hint) -> list[str]:
        """Without the sentence around it: "a bird, perhaps a magpie"."""
        rows = self._subject(hint).numpy()
        return ["".join(self._texts[index] for index in row).strip() for row in rows]

    def tokens(self, recognition: Recognition, is_wanted: tf.Tensor) -> tf.Tensor:
        """`[images, SLOTS]`: the language model's ids. A doubtful name gives only the filling."""
        hint, link = self.hint(recognition), self._link
        opening = tf.where(hint.chance > SURE, link["It shows"], link["It may show"])
        words = tf.concat([opening, self._subject(hint), 0 * opening + link["."]], axis=1)
        ids = tf.gather(self._spellings, only(is_wanted & (hint.chance > DOUBTFUL), words))
        count = words.shape[1] * _LONGEST_NAME
        ids = tf.reshape(ids, [-1, count])
        last = tf.math.top_k(ones(ids > 0) * np.arange(1, count + 1, dtype=np.float32), SLOTS)
        ids = tf.gather(ids, tf.reverse(last.indices, [1]), batch_dims=1)
        return tf.where(ids > 0, ids, self._tokenizer.ids_of("\n")[0])

    def barred(self, recognition: Recognition) -> tf.Tensor:
        """`[images, 1, tokens]`: 1 for the words for apes and monkeys, where a person may be."""
        words = (name.written for name in self.bank.names if name.group == PRIMATE)
        spellings = [self._tokenizer.ids_of(f" {w}{s}") for w in words for s in ("", "s")]
        # A longer name is kept out by the hint alone, as its tokens begin other words too.
        whole = [ids[0] for ids in spellings if len(ids) == 1]
        is_barred = np.isin(np.arange(len(self._tokenizer)), whole).astype(np.float32)
        return ones(recognition.person > _PERHAPS_A_PERSON)[:, :, None] * is_barred

    def __call__(self, candidates: Candidates, features: Features, request: Request) -> Candidates:
        recognition, tokens = self.recognize(features), candidates.tokens
        lanes = tf.range(tokens.shape[1]) + 0 * tokens[:, :, 0]
        notes = {
            "lane": lanes,
            "has_name": lanes < 0,
            "agreement": self.hint(recognition).chance,
            "log_odds": tf.reduce_max(recognition.evidence, axis=1, keepdims=True),
        }
        keywords = keywords_of(self.bank, self._wording, recognition, tokens[:, 0], tokens[:, :1])
        return candidates._replace(keywords=keywords, notes=notes)

    def phrase(self, text: str) -> None:
        """The language model can write any name itself, so `include` needs none of the bank's."""

    def readable(self, include: Sequence[Phrase], settings: SearchSettings) -> tuple[Phrase, ...]:
        return tuple(include)

    def _subject(self, hint: Hint) -> tf.Tensor:
        """`[images, parts]`, as indices of `_texts`, where a name has its own id."""
        parts = [
            hint.medium,
            only(hint.medium > 0, self._link[" of"]),
            tf.gather(self._articles, hint.name),
            hint.name,
            only(hint.guess > 0, self._link[", perhaps"]),
            tf.gather(self._articles, hint.guess),
            hint.guess,
        ]
        return tf.concat(parts, axis=1)
