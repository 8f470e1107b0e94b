"""Putting what a bank of names sees into a search's captions, and into keywords.

A decoder is trusted on photos like those that it was trained on, where a name may only make one of
its nouns more exact. On any other photo it invents, so the caption is composed from the name and
the cues that hold: "a starfish on the sand", "a cartoon of a dog", or just "a bird".
Tokens are `[images, lanes, time]`, and the bank's words follow the vocabulary's.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding.recognition import PERHAPS_A_PERSON, Recognizer, Sight
from keras_caption.layers.name_bank import (
    ANIMALS,
    HOLDER,
    MEDIUM,
    PAGE,
    PERSON,
    PLACE,
    SETTING,
    NameBank,
)
from keras_caption.text.english import FUNCTION_WORDS, PLAIN_ADJECTIVES, content_of
from keras_caption.text.tokens import END
from keras_caption.text.vocabulary import Vocabulary

KEYWORDS = 10

# Chosen on the everyday val split, Flickr8k's dev split and photos of things outside COCO.
_WORTH_IF_RARE = 0.8
_FOREIGN = {"familiarity": -15.3, "name": 0.73, "nouns": -0.33, "bias": -1.15}
_AGREES, _FLUENT, _A_SCENE_WITH_PEOPLE = 1.0, -0.76, -0.02
_BENEFIT_IF_IT_AGREES, _BENEFIT_WITH_PEOPLE = 1.5, 1.8  # in foreignness
_WORTH_IF_LEARNED = 1.5
_SURE_ENOUGH = 0.5  # to overrule a decoder on its own ground, or to say what a drawing shows
_SURE_TO_REFINE = 0.8
_WORTH_A_KEYWORD, _WORTH_A_RARE_KEYWORD = 0.11, 0.3
_NOUN_AS_KEYWORD = 3.0  # the evidence that a caption's own noun needs
_LOG_ODDS_OF_A_MEDIUM = 3.0

_LINKS = ("a", "an", "of")
_PARTICIPLE = re.compile(r".{3,}(ing|ed)")
_NEVER = -100.0


class Footing(NamedTuple):
    """What a decoder's best sentence stands on. Both are `[images, 1]`."""

    familiarity: tf.Tensor  # the cosine to the nearest photos that were trained on
    fluency: tf.Tensor  # the mean log-probability of its tokens


def words_of(bank: NameBank) -> list[str]:
    """What the bank adds to the tokens that a model can write, as spelled in a sentence."""
    return [*(name.written for name in bank.names), *(cue.text for cue in bank.cues), *_LINKS]


class Namer:
    """Args:
    own_words: The tokens that were learned from photos. A caption that has one is left alone.
    """

    def __init__(self, bank: NameBank, vocabulary: Vocabulary, own_words: Sequence[int]):
        self.bank, self.look, self._vocabulary = bank, Recognizer(bank).look, vocabulary
        self._size, self._total = len(vocabulary), len(vocabulary) + len(words_of(bank))
        self._first_cue = self._size + len(bank.names)
        self._links = {word: self._total - len(_LINKS) + i for i, word in enumerate(_LINKS)}
        self._own_words = self._by_token(dict.fromkeys(own_words, 1))

        groups = ["", *(name.group for name in bank.names)]
        self._group_names, ids = np.unique(groups, return_inverse=True)
        self._groups = ids.astype(np.int32)
        articles = [self._links.get(name.article, 0) * bank.in_english for name in bank.names]
        self._articles = np.array([0, *articles], np.int32)
        kinds = np.bincount(bank.lineages.ravel())
        is_common = kinds > 2
        is_common[bank.subjects[bank.priors > 0]] = True
        # A broader word says less: it is worth 0.87 with one kind, and 0.55 with two hundred.
        worth = (0.75 + 0.25 * kinds**-0.7) * kinds**-0.06 * np.where(is_common, 1, _WORTH_IF_RARE)
        self._worth = worth.astype(np.float32)
        # An adjective may stay before these, but not before "black bear".
        self._plain = bank.among(
            name for name in bank.ids if PLAIN_ADJECTIVES.isdisjoint(name.split())
        )
        self._learned = bank.among(bank.learned)
        ceded = bank.among(bank.ceded)
        # The names that are said at all, and those that are even where a sentence has their kind.
        self._usable = ~ceded & (not bank.only_learned) | self._learned
        self._usable[0] = False
        self._free = self._usable & ~ceded[bank.lineages].any(axis=1) | self._learned
        # Who taught a name wants it or one of its kinds, and not the broader word.
        favoured = self._learned[bank.lineages].any(axis=1)
        self._favour = np.float32(np.where(favoured, _WORTH_IF_LEARNED * self._free, 1))
        self._keyword_bars = np.float32(
            np.where(is_common, _WORTH_A_KEYWORD, _WORTH_A_RARE_KEYWORD)
        )

        # By token: the name that it is, and the name that it or its singular is.
        stems = {content_of(word): i for word, i in bank.ids.items() if " " not in word}
        stems = {stem: i for stem, i in stems.items() if stem and stem not in PLAIN_ADJECTIVES}
        tokens = list(enumerate(vocabulary.tokens))
        self._singulars = self._by_token({i: bank.ids.get(word, 0) for i, word in tokens})
        nouns = {i: bank.ids.get(word) or stems.get(content_of(word), 0) for i, word in tokens}
        nouns.update(zip(range(self._size, self._first_cue), bank.ids.values(), strict=True))
        self._nouns = self._by_token(nouns)
        self._first_rows = np.zeros(len(groups), np.int32)
        self._first_rows[bank.subjects[::-1]] = np.arange(len(bank.subjects))[::-1]

    def rewritten(
        self, tokens: tf.Tensor, sight: Sight, footing: Footing, exclude: Sequence[str]
    ) -> tf.Tensor:
        allowed = self._allowed(exclude)
        if not allowed[list(self._links.values())].all():
            return tokens
        names, chances = self._choices(sight, tokens.shape[1], allowed)
        name, chance = names[:, :1], chances[:, :1]
        is_sure = chance > _SURE_ENOUGH
        is_page = self._is(PAGE, name) & (sight.page > _SURE_ENOUGH)
        medium = self._cue(sight, MEDIUM, name, allowed) * _ones(~is_page)
        composed, fits = self._composed(sight, names, chances, medium, allowed, tokens.shape[2])
        refined = self._refined(tokens, name, chance)

        is_learned = _at(self._learned, name) & is_sure
        is_said = _any((tf.gather(self._nouns, refined[:, 0]) == name) & (name > 0))
        agrees = self.agreement(tokens[:, :1], sight) > _AGREES
        is_foreign = self._is_foreign(tokens, sight, footing, agrees)
        wanted = (is_foreign & (not self.bank.only_learned)) | is_page
        wanted = (wanted | (is_learned & ~is_said)) & ~self._is(PERSON, name)
        wanted &= _at(self._free, name) | (_at(self._usable, name) & ~agrees)
        wanted = (wanted | (medium > 0)) & fits
        is_own = _any(tf.gather(self._own_words, tokens[:, 0]) > 0)[:, :, None]
        return tf.where(is_own, tokens, tf.where(wanted[:, :, None], composed, refined))

    def is_composed(self, tokens: tf.Tensor) -> tf.Tensor:
        """`[images, lanes]`: whether a caption has none of the decoder's words."""
        return tf.reduce_max(_ones((tokens > END) & (tokens < self._size)), axis=2) == 0

    def log_odds(self, tokens: tf.Tensor, sight: Sight) -> tf.Tensor:
        """`[images, lanes]`, of a composed caption's being right."""
        return tf.reduce_sum(self.signals(tokens, sight) * list(self.bank.odds), axis=-1)

    def signals(self, tokens: tf.Tensor, sight: Sight) -> tf.Tensor:
        """`[images, lanes, SIGNALS]`, for a composed caption.

        The evidence is the best name's. Animals are named rightly more often than other things,
        and so are names with many broader words, which is their depth.
        """
        name = tf.reduce_max(tf.gather(self._nouns, tokens), axis=2)
        agreement = tf.where(name > 0, self.agreement(tokens, sight), _LOG_ODDS_OF_A_MEDIUM)
        evidence = tf.reduce_max(sight.evidence, axis=1, keepdims=True) + 0 * agreement
        is_animal = np.isin(self._group_names, ANIMALS)[self._groups]
        traits = (is_animal, np.count_nonzero(self.bank.lineages[:, 1:], axis=1))
        own = (tf.gather(each.astype(np.float32), name) for each in traits)
        return tf.stack([agreement, evidence, *own, 1 + 0 * agreement], axis=-1)

    def agreement(self, tokens: tf.Tensor, sight: Sight) -> tf.Tensor:
        """`[images, lanes]`: the log-odds that one of a caption's nouns is the photo's subject.

        A word that was learned from photos stands for whatever that subject is.
        """
        nouns, own = (tf.gather(each, tokens)[..., None] for each in (self._nouns, self._own_words))
        matches = tf.cast(tf.maximum(_ones(nouns == sight.names[:, None, None]), own), tf.float32)
        chance = tf.reduce_max(tf.reduce_max(matches, axis=2) * sight.chances[:, None], axis=2)
        return tf.math.log((chance + 0.02) / (1.02 - chance))

    def keywords(self, tokens: tf.Tensor, sight: Sight) -> tf.Tensor:
        """`[images, KEYWORDS]` as tokens, then zeros: a learned word, likely names and cues."""
        said = tokens[:, :1]
        nouns = tf.gather(self._nouns, said[:, 0])
        shown = (self._evidence(said, sight)[:, 0] > _NOUN_AS_KEYWORD) & (nouns > 0)
        is_likely = sight.chances > tf.gather(self._keyword_bars, sight.names)
        likely = sight.chances * tf.cast(is_likely, tf.float32)
        by_cue = [self.bank.ids.get(cue.text.removeprefix("a "), 0) for cue in self.bank.cues]
        as_names = self._by_token(dict(enumerate(by_cue, self._first_cue)))
        name, everything = sight.best(self._worth, 1)[0], np.ones(self._total, bool)
        no_page = _ones(~self._is(PAGE, name))
        medium = self._cue(sight, MEDIUM, name, everything, any_model=True) * no_page
        place = self._cue(sight, PLACE, name, everything, any_model=True)
        place *= no_page * _ones(medium == 0)
        person = self.bank.ids.get(PERSON, 0) * _ones(sight.person > PERHAPS_A_PERSON) * no_page
        cued = tf.concat([tf.gather(as_names, tf.concat([medium, place], axis=1)), person], axis=1)
        names = tf.concat([cued, sight.names, nouns], axis=1)
        chances = [0.6 * tf.cast(cued > 0, tf.float32), likely, 0.5 * tf.cast(shown, tf.float32)]
        weights = tf.concat(chances, axis=1)
        same = tf.cast(names[:, :, None] == names[:, None], tf.float32) * weights[:, None]
        repeated = tf.reduce_max(same * np.tri(names.shape[1], k=-1, dtype=np.float32), 2) > 0
        merged = sight._replace(names=names, chances=weights * tf.cast(~repeated, tf.float32))
        words = self._token(merged.best(self._worth, KEYWORDS)[0])
        own = tf.reduce_max(said * tf.gather(self._own_words, said), axis=2)
        return tf.where(own > 0, tf.concat([own, words[:, :-1]], axis=1), words)

    def subjects(self, summaries: np.ndarray) -> list[list[str]]:
        """For each photo, the medium or name that would be said, and then its broader words."""
        sight, everything = self.look(tf.constant(summaries)), np.ones(self._total, bool)
        name, _ = sight.best(self._worth, 1)
        medium = self._cue(sight, MEDIUM, name, everything) * _ones(~self._is(PAGE, name))
        words = (
            self.bank.cues[cue - self._first_cue].text.removeprefix("a ") if cue else None
            for cue in medium.numpy()[:, 0]
        )
        found = (self.bank.names[index - 1] for index in name.numpy()[:, 0])
        pairs = zip(words, found, strict=True)
        return [[word] if word else [each.plain, *each.broader] for word, each in pairs]

    def _choices(self, sight: Sight, lanes: int, allowed: np.ndarray) -> tuple[tf.Tensor, ...]:
        may_say = np.concatenate([[False], allowed[self._size : self._first_cue]])
        return sight.best(self._worth * self._favour * np.float32(may_say), lanes)

    def _composed(
        self,
        sight: Sight,
        names: tf.Tensor,
        chances: tf.Tensor,
        medium: tf.Tensor,
        allowed: np.ndarray,
        length: int,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A caption for each name, and whether it fits into so many tokens."""
        is_photo = _ones(medium == 0)
        is_first = np.arange(names.shape[1]) == 0
        names *= tf.maximum(is_photo, _ones((chances > _SURE_ENOUGH) | ~is_first))
        holder = self._cue(sight, HOLDER, names, allowed, any_model=True) * is_photo
        setting = self._cue(sight, SETTING, names, allowed, any_model=True) * is_photo
        parts = [
            medium + 0 * names,
            self._links["of"] * (1 - is_photo) * _ones(names > 0),
            holder * self.bank.in_english,
            tf.gather(self._articles, names),
            self._token(names),
            setting * _ones(holder == 0) * self.bank.in_english,
            END + 0 * names,
        ]
        slots = tf.pad(tf.stack(parts, axis=2), [[0, 0], [0, 0], [0, length]])
        countdown = np.arange(slots.shape[2], 0, -1, dtype=np.float32)
        order = tf.math.top_k(tf.cast(slots > 0, tf.float32) * countdown, length).indices
        count = tf.reduce_sum(_ones(slots > 0), axis=2)
        return tf.gather(slots, order, batch_dims=2), (count > 1) & (count <= length)

    def _refined(self, tokens: tf.Tensor, name: tf.Tensor, chance: tf.Tensor) -> tf.Tensor:
        """Makes "a brown dog on a couch" "a brown beagle on a couch"."""
        if not self.bank.in_english:
            return tokens
        articles = self._among(("a", "an"))
        nouns = tf.gather(self._singulars, tokens)
        broader = tf.gather(self.bank.lineages[:, 1:], name)[:, :, None]
        is_broader = tf.reduce_max(_ones(nouns[..., None] == broader), axis=3) * _ones(nouns > 0)
        before, after = _shifted(tokens, 1), _shifted(tokens, -1)
        verbs = [word for word in self._vocabulary.words if _PARTICIPLE.fullmatch(word)]
        ends = self._among([*FUNCTION_WORDS, *verbs]) | (np.arange(self._total) == END)
        described = _at(self._among(PLAIN_ADJECTIVES), before) & _at(self._plain, name)[:, :, None]
        fitting = is_broader * _ones((_at(articles, before) | described) & _at(ends, after))
        time = np.arange(tokens.shape[2], dtype=np.int32)
        head = tf.reduce_min(tf.where(fitting > 0, time, 2 * len(time)), axis=2, keepdims=True)

        article = tf.gather(self._articles, name)
        enough = tf.where(_at(self._learned, name), _SURE_ENOUGH, _SURE_TO_REFINE)
        is_ready = ((chance > enough) & _at(self._free, name) & (article > 0))[:, :, None]
        tokens = tf.where(is_ready & (time == head), self._token(name)[:, :, None], tokens)
        leads = is_ready & (time == head - 1) & _at(articles, tokens)
        return tf.where(leads, article[:, :, None], tokens)

    def _is_foreign(
        self, tokens: tf.Tensor, sight: Sight, footing: Footing, agrees: tf.Tensor
    ) -> tf.Tensor:
        """`[images, 1]`: whether the decoder is not to be trusted with a photo.

        A name says little of a scene with people, so there a sentence has the benefit of the doubt.
        """
        has_people = sight.person > _A_SCENE_WITH_PEOPLE
        is_sound = agrees & (has_people | (footing.fluency > _FLUENT))
        foreignness = (
            _FOREIGN["familiarity"] * footing.familiarity
            + _FOREIGN["name"] * tf.reduce_max(sight.evidence, axis=1, keepdims=True)
            + _FOREIGN["nouns"] * self._mean_evidence(tokens[:, :1], sight)
            + _FOREIGN["bias"]
        )
        benefit = _BENEFIT_WITH_PEOPLE * tf.cast(has_people, tf.float32)
        return foreignness > benefit + _BENEFIT_IF_IT_AGREES * tf.cast(is_sound, tf.float32)

    def _evidence(self, tokens: tf.Tensor, sight: Sight) -> tf.Tensor:
        """For each token, that of the name which it is."""
        rows = tf.gather(self._first_rows[self._nouns], tokens)
        flat = tf.reshape(rows, [-1, tokens.shape[1] * tokens.shape[2]])
        return tf.reshape(tf.gather(sight.evidence, flat, batch_dims=1), [-1, *tokens.shape[1:]])

    def _mean_evidence(self, tokens: tf.Tensor, sight: Sight) -> tf.Tensor:
        is_noun = tf.cast(tf.gather(self._nouns, tokens) > 0, tf.float32)
        total = tf.reduce_sum(self._evidence(tokens, sight) * is_noun, axis=2)
        return total / tf.maximum(tf.reduce_sum(is_noun, axis=2), 1.0)

    def _cue(
        self,
        sight: Sight,
        role: str,
        names: tf.Tensor,
        allowed: np.ndarray,
        any_model: bool = False,
    ) -> tf.Tensor:
        """For each name, the token of the strongest such cue that holds and suits it, or 0."""
        bank = self.bank
        usable = [
            cue.role == role
            and allowed[token]
            and (any_model or self._free[bank.ids[cue.text.removeprefix("a ")]])
            for token, cue in enumerate(bank.cues, self._first_cue)
        ]
        suits = [[cue.group in ("", group) for cue in bank.cues] for group in self._group_names]
        penalties = np.where(np.array(suits) & usable, 0, _NEVER).astype(np.float32)
        strengths = sight.cues[:, None] + tf.gather(penalties, tf.gather(self._groups, names))
        best = self._first_cue + tf.argmax(strengths, axis=2, output_type=tf.int32)
        return best * _ones(tf.reduce_max(strengths, axis=2) > 0)

    def _allowed(self, exclude: Sequence[str]) -> np.ndarray:
        """By token, whether one of the bank's words has none of the excluded ones."""
        allowed = np.ones(self._total, bool)
        if exclude:
            banned = re.compile(rf"\b({'|'.join(map(re.escape, exclude))})\b", re.IGNORECASE)
            allowed[self._size :] = [not banned.search(word) for word in words_of(self.bank)]
        return allowed

    def _is(self, group: str, names: tf.Tensor) -> tf.Tensor:
        return _at((self._group_names == group)[self._groups], names)

    def _token(self, names: tf.Tensor) -> tf.Tensor:
        return (self._size - 1 + names) * _ones(names > 0)

    def _among(self, words: Sequence[str] | frozenset[str]) -> np.ndarray:
        ids = self._vocabulary.ids
        return self._by_token({ids[word]: 1 for word in words if word in ids}) > 0

    def _by_token(self, values: dict[int, int]) -> np.ndarray:
        table = np.zeros(self._total, np.int32)
        table[list(values)] = list(values.values())
        return table


def _shifted(tokens: tf.Tensor, by: int) -> tf.Tensor:
    padded = tf.pad(tokens, [[0, 0], [0, 0], [1, 1]])
    return padded[:, :, 1 - by : 1 - by + tokens.shape[2]]


def _at(flags: np.ndarray, ids: tf.Tensor) -> tf.Tensor:
    return tf.gather(flags.astype(np.int32), ids) > 0


def _any(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_max(_ones(flags), axis=-1, keepdims=True) > 0


def _ones(flags: tf.Tensor) -> tf.Tensor:
    return tf.cast(flags, tf.int32)
