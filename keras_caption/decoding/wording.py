"""The ways to put a name into a caption: in the place of a noun, or alone with its setting.

Tokens are `[images, captions, time]`, and the bank's words have the ids after the vocabulary's.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from keras_caption.decoding.recognition import NEVER, SURE, Recognition, flag, ones, only
from keras_caption.decoding.subject import Subject
from keras_caption.layers.name_bank import HOLDER, MEDIUM, PERSON, SETTING, Cue, NameBank
from keras_caption.text.english import FUNCTION_WORDS, PLAIN_ADJECTIVES, content_of
from keras_caption.text.tokenizer import Tokenizer
from keras_caption.text.tokens import END

_ARTICLES = ("a", "an")
_LINKS = (*_ARTICLES, "of", "or", "or similar")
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
        self.name_tokens = np.array([0, *range(self.first_name, self.first_cue)])  # by id
        self._links = {w: self.first_cue + len(bank.cues) + i for i, w in enumerate(_LINKS)}
        self.size = max(self._links.values()) + 1
        articles = [self._links.get(name.article, 0) * bank.in_english for name in bank.names]
        self._articles = np.array([0, *articles], np.int32)

        # A name that is only a keyword has no vector by which to judge a sentence's noun.
        ids = {word: i for word, i in bank.ids.items() if bank.names[i - 1].texts}
        stems = {content_of(word): i for word, i in ids.items() if " " not in word}
        stems = {stem: i for stem, i in stems.items() if stem and stem not in PLAIN_ADJECTIVES}
        self._singulars = self._by_token(lambda word: ids.get(word, 0))
        self.nouns = self._by_token(lambda w: ids.get(w) or stems.get(content_of(w), 0))
        self.nouns[self.first_name : self.first_cue] = np.arange(1, len(bank.names) + 1)
        cued = [bank.ids.get(_last_noun(cue), 0) for cue in bank.cues]
        self.nouns[self.first_cue :][: len(cued)] = cued
        tokens = {word: token for token, word in enumerate(self._words) if word}
        self._one_form = self._by_token(lambda word: tokens.get(word, 0))  # of "Fire" and "fire"
        pairs = (name.plain.rpartition(" ")[::2] for name in bank.names)
        spelled = [[tokens.get(word, -1) for word in pair] for pair in pairs]
        self._pairs = np.array([[-1, -1], *spelled], np.int32)  # by id
        media = self.first_cue + np.flatnonzero(bank.roles == MEDIUM)
        self.is_medium = np.isin(np.arange(self.size), media)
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

    def nouns_in(self, tokens: tf.Tensor, names: tf.Tensor) -> tf.Tensor:
        """As `nouns`, but "fire hydrant" too, if it is among `names` `[images, any]`."""
        words = tf.gather(self._one_form, tokens)
        first, last = (tf.gather(each, names)[:, None, None] for each in self._pairs.T)
        spelled = (_shifted(words, 1)[..., None] == first) & (words[..., None] == last)
        found = tf.reduce_max(only(spelled, names[:, None, None]), axis=3)
        return tf.where(found > 0, found, tf.gather(self.nouns, tokens))

    def allowed(self, exclude: Sequence[str]) -> np.ndarray:
        """By token, whether it may be added to a caption: it has none of the excluded words."""
        if not exclude:
            return np.ones(self.size, bool)
        # A phrase such as "or cello" would span two tokens, so its link goes too.
        exclude = [*exclude, *{"or", "similar"}.intersection(" ".join(exclude).lower().split())]
        banned = re.compile(rf"\b({'|'.join(map(re.escape, exclude))})\b", re.IGNORECASE)
        added = [not banned.search(word) for word in words_of(self._bank)]
        return np.array([True] * self.first_name + added)  # The search has kept to its own.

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
        self, recognition: Recognition, subjects: Subject, allowed: np.ndarray, length: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """For each subject a caption of it and the cues that hold, and whether that can be said.

        Such are "a starfish on the sand", "a person with a barbell" and "a cartoon of a dog".
        """
        names, second, in_english = subjects.name, subjects.second, self._bank.in_english
        medium, holder, setting = (
            self.cue(recognition, role, names, allowed & in_english)
            for role in (MEDIUM, HOLDER, SETTING)
        )
        medium = only(recognition.look.drawn > 0, medium)
        is_photo, links = medium == 0, self._links
        said = only(is_photo | (subjects.chance > SURE), names)
        second = only(said > 0, second)
        parts = [
            medium,
            only(~is_photo & (said > 0), links["of"]),
            only(is_photo, holder),
            tf.gather(self._articles, said),
            self.token_of(said),
            only(second > 0, tf.where(subjects.is_broader > 0, links["or similar"], links["or"])),
            self.token_of(second),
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
        cues, groups = self._bank.cues, np.unique(self._bank.groups)
        usable = (self._bank.roles == role) & allowed[self.first_cue :][: len(cues)]
        suits = np.array([[cue.group in ("", group) for cue in cues] for group in groups])
        penalties = np.where(suits & usable, 0, NEVER).astype(np.float32)
        own = tf.gather(penalties, tf.gather(self._bank.group_ids, names))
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
