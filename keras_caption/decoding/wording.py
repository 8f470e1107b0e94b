"""The ways to put a name into a caption: in the place of a noun, or alone with its setting.

Tokens are `[images, captions, time]`, and the bank's words have the ids after the vocabulary's.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_caption.decoding.recognition import NEVER, SURE, Recognition, flag, ones, only
from keras_caption.layers.name_bank import HOLDER, MEDIUM, PERSON, SETTING, Cue, NameBank
from keras_caption.text.english import FUNCTION_WORDS, PLAIN_ADJECTIVES, content_of
from keras_caption.text.tokenizer import Tokenizer
from keras_caption.text.tokens import END

_ARTICLES = ("a", "an")
_LINKS = (*_ARTICLES, "of")
_PARTICIPLE = re.compile(r".{3,}(ing|ed)")
_FOR_A_BROADER_WORD, _FOR_RARITY = 0.3, 0.05  # in cosines, when choosing a noun to stand in


def words_of(bank: NameBank) -> list[str]:
    """What the bank adds to the tokens that a model can write, as spelled in a sentence."""
    return [*(name.written for name in bank.names), *(cue.text for cue in bank.cues), *_LINKS]


class Wording:
    """Tables of a bank's words and of a vocabulary's.

    Attributes:
        nouns: By token, the name that it or its singular is, or that a cue ends in; 0 for none.
    """

    def __init__(self, bank: NameBank, vocabulary: Tokenizer):
        self._bank, self._words = bank, vocabulary.plain_words
        self.first_name = len(vocabulary)
        self.first_cue = self.first_name + len(bank.names)
        self._links = {w: self.first_cue + len(bank.cues) + i for i, w in enumerate(_LINKS)}
        self.size = max(self._links.values()) + 1
        articles = [self._links.get(name.article, 0) * bank.in_english for name in bank.names]
        self._articles = np.array([0, *articles], np.int32)

        stems = {content_of(word): i for word, i in bank.ids.items() if " " not in word}
        stems = {stem: i for stem, i in stems.items() if stem and stem not in PLAIN_ADJECTIVES}
        self._singulars = self._by_token(lambda word: bank.ids.get(word, 0))
        self.nouns = self._by_token(lambda w: bank.ids.get(w) or stems.get(content_of(w), 0))
        self.nouns[self.first_name : self.first_cue] = np.arange(1, len(bank.names) + 1)
        cued = [bank.ids.get(_last_noun(cue), 0) for cue in bank.cues]
        self.nouns[self.first_cue :][: len(cued)] = cued
        self._is_article = self._by_token(_ARTICLES.__contains__)
        self._is_adjective = self._by_token(PLAIN_ADJECTIVES.__contains__)
        # Before any other word a noun is part of something else: "a dog bed", "a bottle of beer".
        self._ends_a_noun = self._by_token(
            lambda w: not w or w in FUNCTION_WORDS - {"of"} or bool(_PARTICIPLE.fullmatch(w))
        )
        self._ends_a_noun[vocabulary.continuations] = 0
        # An adjective may stay before these, but not before "black bear".
        plain = (name for name in bank.ids if PLAIN_ADJECTIVES.isdisjoint(name.split()))
        self._takes_adjective = bank.among(plain)

    def token_of(self, names: tf.Tensor) -> tf.Tensor:
        return only(names > 0, self.first_name - 1 + names)

    def allowed(self, exclude: Sequence[str]) -> np.ndarray:
        """By token, whether it has none of the excluded words."""
        if not exclude:
            return np.ones(self.size, bool)
        banned = re.compile(rf"\b({'|'.join(map(re.escape, exclude))})\b", re.IGNORECASE)
        return np.array([not banned.search(w) for w in [*self._words, *words_of(self._bank)]])

    def allowed_names(self, allowed: np.ndarray) -> np.ndarray:
        """By id, given the `allowed` tokens."""
        names = allowed[self.first_name : self.first_cue] & allowed[[*self._links.values()]].all()
        return np.concatenate([[False], names])

    def made_exact(self, tokens: tf.Tensor, names: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Makes "a brown dog on a couch" "a brown beagle on a couch".

        Each caption takes the first of `names` `[images, count]` that is a kind of one of its
        nouns. Also gives that name `[images, captions]`, or 0.
        """
        (_, captions, length), count = tokens.shape, names.shape[1]
        before, after = _shifted(tokens, 1), _shifted(tokens, -1)
        nouns = only(flag(self._ends_a_noun, after), tf.gather(self._singulars, tokens))
        nouns, before = (tf.reshape(each, [-1, captions * length, 1]) for each in (nouns, before))
        broader = tf.gather(self._bank.lineages[:, 1:], names)[:, None]
        is_kind = (tf.reduce_max(ones(nouns[..., None] == broader), axis=3) > 0) & (nouns > 0)
        described = flag(self._is_adjective, before) & flag(self._takes_adjective, names)[:, None]
        fits = is_kind & (flag(self._is_article, before) | described)
        fits &= flag(self._articles, names)[:, None]
        # The earliest name has the highest rank, and then the earliest place.
        ranks = np.arange(count * length, 0, -1, dtype=np.int32).reshape(count, length).T
        ranks = only(fits, np.tile(ranks, [captions, 1]))
        rank = tf.reduce_max(tf.reshape(ranks, [-1, captions, length * count]), axis=2)
        first = count * length - tf.maximum(rank, 1)
        name = only(rank > 0, tf.gather(names, first // length, batch_dims=1))
        return self._put(tokens, name[:, :, None], (first % length)[:, :, None]), name

    def alone(
        self, recognition: Recognition, names: tf.Tensor, allowed: np.ndarray, length: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """For each name a caption of it and the cues that hold, and whether that can be said.

        Such are "a starfish on the sand", "a person with a barbell" and "a cartoon of a dog".
        """
        in_english = self._bank.in_english
        medium, holder, setting = (
            self.cue(recognition, role, names, allowed & in_english)
            for role in (MEDIUM, HOLDER, SETTING)
        )
        medium = only(recognition.drawn > 0, medium)
        is_photo = medium == 0
        said = only(is_photo | (recognition.chance_of(names) > SURE), names)
        parts = [
            medium,
            only(~is_photo & (said > 0), self._links["of"]),
            only(is_photo, holder),
            tf.gather(self._articles, said),
            self.token_of(said),
            only(is_photo & (holder == 0), setting),
            END + 0 * names,
        ]
        slots = tf.pad(tf.stack(parts, axis=2), [[0, 0], [0, 0], [0, length]])
        countdown = np.arange(slots.shape[2], 0, -1, dtype=np.float32)
        order = tf.math.top_k(ones(slots > 0) * countdown, length).indices
        fits = (names > 0) & (tf.reduce_sum(ones(slots > 0), axis=2) <= length)
        says_nothing = is_photo & flag(self._bank.groups == PERSON, names)
        return tf.gather(slots, order, batch_dims=2), fits & ~says_nothing

    def cue(
        self, recognition: Recognition, role: str, names: tf.Tensor, allowed: np.ndarray
    ) -> tf.Tensor:
        """For each name, the token of the strongest such cue that holds and suits it, or 0."""
        cues, (groups, group_of) = (
            self._bank.cues,
            np.unique(self._bank.groups, return_inverse=True),
        )
        usable = (
            np.array([cue.role == role for cue in cues]) & allowed[self.first_cue :][: len(cues)]
        )
        suits = np.array([[cue.group in ("", group) for cue in cues] for group in groups])
        penalties = np.where(suits & usable, 0, NEVER).astype(np.float32)
        own = tf.gather(penalties, tf.gather(group_of.astype(np.int32), names))
        strengths = recognition.cues[:, None] + own
        best = self.first_cue + tf.argmax(strengths, axis=2, output_type=tf.int32)
        return only(tf.reduce_max(strengths, axis=2) > 0, best)

    def stand_in(self, name: int, unwanted: Callable[[str], bool]) -> int:
        """The decoder's noun that it can best write in the place of a name which it cannot."""
        tokens = [token for token, word in enumerate(self._words) if word and not unwanted(word)]
        nouns = self._singulars[tokens]
        likeness = self._bank.vectors(nouns) @ self._bank.vectors([name])[0]
        likeness += _FOR_A_BROADER_WORD * np.isin(nouns, self._bank.lineages[name])
        # Tokens are ordered by frequency. In another language, the rarest is likeliest a noun.
        likeness -= _FOR_RARITY * np.log(tokens)
        return tokens[np.argmax(np.where(nouns > 0, likeness, NEVER + np.log(tokens)))]

    def in_place_of(self, tokens: tf.Tensor, stand_in: int, name: int) -> tf.Tensor:
        """With the name where each caption first has the stand-in."""
        is_it = flag(self._by_token(self._words[stand_in].__eq__), tokens)
        length = tokens.shape[2]
        place = length - tf.reduce_max(only(is_it, length - _times(tokens)), 2, keepdims=True)
        return self._put(tokens, only(place < length, name), place)

    def _put(self, tokens: tf.Tensor, name: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
        """Both are `[images, captions, 1]`. "A" or "an" before the place is made to suit."""
        time, article = _times(tokens), tf.gather(self._articles, name)
        tokens = tf.where((name > 0) & (time == place), self.token_of(name), tokens)
        leads = (article > 0) & (time == place - 1) & flag(self._is_article, tokens)
        return tf.where(leads, article, tokens)

    def _by_token(self, of_word: Callable[[str], int]) -> np.ndarray:
        values = np.array(list(map(of_word, self._words)), np.int32)
        return np.pad(values, (0, self.size - len(values)))


def _last_noun(cue: Cue) -> str:
    """Such as "sand" for "on the sand", and "living room" for "in a living room"."""
    return re.split(r"\b(?:an?|the|in|at|among) ", cue.text)[-1]


def _times(tokens: tf.Tensor) -> np.ndarray:
    return np.arange(tokens.shape[2], dtype=np.int32)


def _shifted(tokens: tf.Tensor, by: int) -> tf.Tensor:
    padded = tf.pad(tokens, [[0, 0], [0, 0], [1, 1]])
    return padded[:, :, 1 - by : 1 - by + tokens.shape[2]]
