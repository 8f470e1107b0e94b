"""What a bank of names sees in a photo, as a sentence for a language model to read.

Such are "It shows a starfish." and "It shows a drawing of a magpie or similar bird." A scene gets
no hint, as the language model describes it better without. Shapes are fixed, and only ops that
TFLite has built in are used.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_caption.decoding.keywords import keywords_of
from keras_caption.decoding.naming_rule import log_odds, scene_chance
from keras_caption.decoding.recognition import SURE, Recognition, Recognizer, flag, ones, only
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.stage import Candidates, Request
from keras_caption.decoding.subject import subject_of
from keras_caption.decoding.wording import Wording, words_of
from keras_caption.layers.features import Features
from keras_caption.layers.name_bank import PRIMATE, SETTING, NameBank
from keras_caption.text.byte_pairs import BytePairs
from keras_caption.text.tokenizer import Phrase

SLOTS = 18  # tokens; a shorter hint is filled up in front
OPENING = "It shows"
# Of a picture's chance to be of one thing, times that of its name. Chosen on the everyday val split
# and every second photo of the things.
LEAST_WORTH = 0.2

_LONGEST_PHRASE, _LONGEST_NAME = 8, 7  # in the bank's words, and in tokens


class Hints:
    """It is also a stage, which adds keywords and the signals that confidence needs."""

    def __init__(self, bank: NameBank, tokenizer: BytePairs):
        self.bank, self._tokenizer = bank, tokenizer
        self._recognizer, self._wording = Recognizer(bank), Wording(bank, tokenizer)
        # The language model sees the setting for itself.
        self._allowed = self._wording.allowed(())
        self._allowed[self._wording.first_cue + np.flatnonzero(bank.roles == SETTING)] = False
        texts = ["", *(f" {word}" for word in words_of(bank)), OPENING, "."]
        self._spellings = np.zeros((len(texts), _LONGEST_NAME), np.int32)
        for row, text in zip(self._spellings, texts, strict=True):
            ids = tokenizer.ids_of(text)[:_LONGEST_NAME]
            row[: len(ids)] = ids

    def recognize(self, features: Features) -> Recognition:
        summary = features.summary[:, : self.bank.embeddings.shape[1]]
        return self._recognizer(tf.cast(summary, tf.float32))

    def tokens(self, recognition: Recognition, is_wanted: tf.Tensor) -> tf.Tensor:
        """`[images, SLOTS]`: the language model's ids. Without a hint, they are all filling."""
        subject, wording = subject_of(self.bank, recognition), self._wording
        phrase, fits = wording.alone(recognition, subject, self._allowed, _LONGEST_PHRASE)
        is_taught = flag(self.bank.among(self.bank.learned), subject.name) & (subject.chance > SURE)
        is_wanted &= fits & (is_taught | (self._worth(recognition, subject.chance) > LEAST_WORTH))
        stop = len(self._spellings) - 1 + 0 * subject.name
        words = [stop - 1, tf.maximum(phrase[:, 0] - wording.first_name + 1, 0), stop]
        count = (_LONGEST_PHRASE + 2) * _LONGEST_NAME
        ids = tf.gather(self._spellings, only(is_wanted, tf.concat(words, axis=1)))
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
        return recognition.may_have_person[:, :, None] * is_barred

    def __call__(self, candidates: Candidates, features: Features, request: Request) -> Candidates:
        recognition, tokens = self.recognize(features), candidates.tokens
        lanes = tf.range(tokens.shape[1]) + 0 * tokens[:, :, 0]
        scene, chance = scene_chance(recognition.look), subject_of(self.bank, recognition).chance
        notes = {
            "lane": lanes,
            "has_name": lanes < 0,
            "agreement": scene,
            "log_odds": (1 - scene) * log_odds(chance),
        }
        keywords = keywords_of(self.bank, self._wording, recognition, tokens[:, 0], tokens[:, :1])
        return candidates._replace(keywords=keywords, notes=notes)

    def phrase(self, text: str) -> None:
        """The language model can write any name itself, so `include` needs none of the bank's."""

    def readable(self, include: Sequence[Phrase], settings: SearchSettings) -> tuple[Phrase, ...]:
        return tuple(include)

    def _worth(self, recognition: Recognition, chance: tf.Tensor) -> tf.Tensor:
        """A drawing's hint is of use even without a name."""
        return (1 - scene_chance(recognition.look)) * tf.maximum(chance, recognition.look.drawn)
