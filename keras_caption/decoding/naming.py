"""The stage that gives a search's captions the names that a bank sees in the photo.

It proposes three kinds of caption: each of the decoder's sentences, that sentence with a noun made
exact, and each likely name alone with its setting. `naming_rule` says how likely each is to be
right, and the best come first. Only ops that TFLite has built in are used.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding.keywords import keywords_of
from keras_caption.decoding.naming_rule import Odds, Signals, log_odds, odds_of
from keras_caption.decoding.recognition import (
    NEVER,
    SURE,
    Recognition,
    Recognizer,
    flag,
    ones,
    only,
)
from keras_caption.decoding.rules import IMPOSSIBLE
from keras_caption.decoding.search import is_new_caption
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.stage import Candidates, Request
from keras_caption.decoding.subject import Subject, subject_of
from keras_caption.decoding.wording import Wording
from keras_caption.errors import CaptionError
from keras_caption.layers.features import Features, Standardize
from keras_caption.layers.memory import PhotoMemory, directions
from keras_caption.layers.name_bank import MEDIUM, NameBank
from keras_caption.text.tokenizer import Phrase, Tokenizer

_NAMES_PROPOSED, _LEAST_CHANCE = 8, 0.02
_FOR_A_SENTENCE = 0.01  # It says more than the same name alone, and so wins a tie.
_FOR_A_DRAWN_SUBJECT = 0.1
_SENTENCES_READ = 3  # for keywords
_VISIBLE = 4.0  # the evidence at which a noun counts as half seen


class Proposals(NamedTuple):
    """The sentences, the same made exact, and then the names alone."""

    tokens: tf.Tensor  # [images, captions, time]
    lanes: np.ndarray  # [captions]: the sentence that each came from, or the first
    subjects: Subject
    is_possible: tf.Tensor  # [images, captions]
    signals: Signals


class Naming:
    """The stage. It also gives the keywords, and notes for the confidence.

    Args:
        own_words: The tokens that were learned from photos. A caption that has one is left alone.
    """

    def __init__(
        self,
        bank: NameBank,
        vocabulary: Tokenizer,
        standardize: Standardize,
        memory: PhotoMemory,
        own_words: Sequence[int],
    ):
        self.bank, self._standardize, self._memory = bank, standardize, memory
        self._recognizer, self._wording = Recognizer(bank), Wording(bank, vocabulary)
        self._vocabulary = vocabulary
        self._is_own_word = np.isin(np.arange(self._wording.size), own_words)
        self._is_learned = bank.among(bank.learned)

    def __call__(self, candidates: Candidates, features: Features, request: Request) -> Candidates:
        settings, lanes = request.settings, candidates.tokens.shape[1]
        recognition = self.recognize(features)
        proposals = self.propose(candidates, features, recognition, settings)
        odds = odds_of(recognition.look, proposals.signals)
        order = tf.range(lanes) + 0 * candidates.tokens[:, :, 0]
        if settings.names and not (settings.start or request.include):
            is_left = self._is_left_to_decoder(candidates.tokens, features, recognition)
            if request.distinct:
                order = _best(proposals, self._worth(proposals, recognition, odds, is_left), lanes)
            else:  # A sample is not judged by how likely it is, and keeps its place.
                worth = self._worth(proposals, recognition, odds, is_left | (odds.scene > SURE))
                order = _best_for_each(worth, lanes)

        def chosen(values: tf.Tensor) -> tf.Tensor:
            return tf.gather(values, order, batch_dims=1)

        notes = {
            "lane": tf.gather(proposals.lanes, order),
            "has_name": order >= lanes,
            "agreement": chosen(proposals.signals.chance),
            "log_odds": log_odds(chosen(odds.right()), 1e-3),
        }
        tokens = only(candidates.scores[:, :, None] > IMPOSSIBLE / 2, chosen(proposals.tokens))
        for name, stand_in in self._stand_ins(request.include, settings).items():
            tokens = self._wording.in_place_of(tokens, stand_in, name)
        keywords = keywords_of(
            self.bank,
            self._wording,
            recognition,
            tokens[:, 0],
            candidates.tokens[:, :_SENTENCES_READ],
        )
        own = tf.reduce_max(only(flag(self._is_own_word, tokens), tokens)[:, :1], axis=2)
        keywords = tf.where(own > 0, tf.concat([own, keywords[:, :-1]], axis=1), keywords)
        return candidates._replace(tokens=tokens, keywords=keywords, notes=notes)

    def recognize(self, features: Features) -> Recognition:
        return self._recognizer(self._standardize.restored(features))

    def propose(
        self,
        candidates: Candidates,
        features: Features,
        recognition: Recognition,
        settings: SearchSettings,
    ) -> Proposals:
        bank, wording, sentences = self.bank, self._wording, candidates.tokens
        _, count, length = sentences.shape
        allowed = wording.allowed(settings.exclude)
        worth = bank.specificity * bank.preferences * allowed[wording.name_tokens]
        names = recognition.best(worth, _NAMES_PROPOSED, _LEAST_CHANCE)
        exact, exact_names = wording.made_exact(sentences, names)
        offered = Subject.plain(bank, recognition, names).joined(subject_of(bank, recognition))
        alone, can_be_alone = wording.alone(recognition, offered, allowed, length)
        tokens = tf.concat([sentences, exact, alone], axis=1)
        kinds = np.repeat([0, 1, 2], [count, count, alone.shape[1]])
        lanes = np.array([*range(count), *range(count), *[0] * alone.shape[1]], np.int32)
        is_found = candidates.scores > IMPOSSIBLE / 2

        # A word that was learned from photos stands for whatever the photo shows.
        nouns = wording.nouns_in(sentences, names)
        nouns = tf.where(flag(self._is_own_word, sentences), names[:, :1, None], nouns)
        flat = tf.reshape(nouns, [-1, count * length])
        evidence = tf.gather(recognition.evidence, tf.gather(bank.first_rows, flat), batch_dims=1)
        evidence = tf.reshape(evidence * ones(flat > 0), [-1, count, length])
        unseen = tf.reduce_sum(tf.sigmoid(_VISIBLE - evidence) * ones(nouns > 0), axis=2)
        chances = tf.reshape(recognition.chance_of(flat), [-1, count, length])
        likeliest = chances == tf.reduce_max(chances, axis=2, keepdims=True)
        said = tf.concat([tf.reduce_max(only(likeliest, nouns), axis=2), exact_names], axis=1)
        subjects = Subject.plain(bank, recognition, said).joined(offered)

        totals, counts = candidates.searched.totals_and_lengths(settings.length_penalty)
        lag = tf.reduce_max(candidates.scores, axis=1, keepdims=True) - candidates.scores
        signals = Signals(
            nearness=self._memory.nearness(features),
            fluency=(totals / counts)[:, :1],
            chance=log_odds(subjects.chance),
            breadth=tf.gather(bank.breadths, subjects.name),
            noun_evidence=tf.gather(tf.reduce_max(evidence, axis=2), lanes, axis=1),
            unseen=tf.gather(unseen, lanes, axis=1),
            lag=tf.gather(lag * ones(is_found), lanes, axis=1),
            is_made_exact=np.float32(kinds == 1),
            is_alone=np.float32(kinds == 2),
            says_medium=ones(flag(wording.is_medium, tokens[:, :, 0])),
        )
        signals = Signals(*(each + tf.zeros_like(subjects.chance) for each in signals))
        is_possible = tf.concat([ones(is_found), ones(exact_names > 0), ones(can_be_alone)], 1)
        is_possible *= tf.reduce_min(ones(flag(allowed, tokens)), axis=2)
        return Proposals(tokens, lanes, subjects, is_possible > 0, signals)

    def phrase(self, text: str) -> Phrase | None:
        """What `include` takes for one of the bank's names."""
        name = self.bank.ids.get(" ".join(text.lower().split()))
        return (self._wording.first_name - 1 + name,) if name else None

    def readable(self, include: Sequence[Phrase], settings: SearchSettings) -> tuple[Phrase, ...]:
        """For the search, with a noun of the decoder's in the place of each of the bank's names."""
        stand_ins, first = self._stand_ins(include, settings), self._wording.first_name
        return tuple((stand_ins[p[0] - first + 1],) if p[0] >= first else p for p in include)

    def shown(self, features: Features) -> list[str]:
        """The words for what these photos show: their names, broader words and media."""
        recognition = self.recognize(features)
        ids = np.unique(self._subject_words(recognition))
        return [self.bank.names[index - 1].plain for index in ids if index]

    def _worth(
        self, proposals: Proposals, recognition: Recognition, odds: Odds, is_left: tf.Tensor
    ) -> tf.Tensor:
        """`[images, captions]`: the chance of being right, where a vague name counts for less.

        Who taught a name wants it, or one of its kinds, whenever it is sure. Where all else
        `is_left` to the decoder, the sentence is changed as little as will say that name.
        """
        subjects, signals = proposals.subjects.name, proposals.signals
        # "A cartoon" is right by itself, and better with its subject, which it has only if sure.
        said = proposals.subjects.specificity
        of_medium = 1 - _FOR_A_DRAWN_SUBJECT * (1 - said * ones(proposals.subjects.chance > SURE))
        worth = odds.right(tf.where(signals.says_medium > 0, of_medium, said))
        worth -= _FOR_A_SENTENCE * (signals.is_alone - signals.says_medium)
        is_sure = recognition.chance_of(subjects) > SURE
        worth += ones(is_sure & flag(self._is_learned[self.bank.lineages].any(axis=1), subjects))
        change = signals.is_made_exact + 2 * signals.is_alone
        is_taught = is_sure & flag(self._is_learned, subjects)
        as_searched = tf.where(is_taught, 3 - change, NEVER * tf.minimum(change, 1))
        as_searched -= np.float32(proposals.lanes / len(proposals.lanes))
        worth = tf.where(is_left, as_searched, worth)
        return worth + 2 * NEVER * ones(~proposals.is_possible)

    def _is_left_to_decoder(
        self, sentences: tf.Tensor, features: Features, recognition: Recognition
    ) -> tf.Tensor:
        """`[images, 1]`: whether a user has shown the model how to caption such a photo."""
        bank = self.bank
        reasons = [ones(flag(self._is_own_word, sentences[:, 0]))]
        if len(bank.domain):
            reasons.append(ones(tf.matmul(directions(features), bank.domain, transpose_b=True) > 1))
        if bank.domain_names:
            shown = self._subject_words(recognition)
            reasons.append(ones(flag(bank.among(bank.domain_names), shown)))
        count = tf.reduce_sum(tf.concat(reasons, axis=1), axis=1, keepdims=True)
        return count + float(bank.only_learned) > 0

    def _subject_words(self, recognition: Recognition) -> tf.Tensor:
        """`[images, any]`: the medium's name, or else the likeliest name and its broader words."""
        name = recognition.names[:, :1]
        medium = self._wording.cue(recognition, MEDIUM, name, self._wording.allowed(()))
        drawn = recognition.look.drawn > 0
        name = tf.where(drawn, tf.gather(self._wording.nouns, medium), name)
        return tf.gather(self.bank.lineages, name[:, 0])

    def _stand_ins(self, include: Sequence[Phrase], settings: SearchSettings) -> dict[int, int]:
        """By name, for those of the bank that a caption must include."""
        wording, words = self._wording, self._vocabulary.plain_words
        tokens = [phrase[0] for phrase in include if phrase[0] >= wording.first_name]
        asked = [self._vocabulary.decode(phrase) for phrase in include]
        taken = set(" ".join([*asked, settings.start, *settings.exclude]).lower().split())
        found = {}
        for token in tokens:
            if not wording.allowed(settings.exclude)[token]:
                raise CaptionError(
                    f"A caption cannot include {self._vocabulary.decode([token])!r} and exclude a "
                    "word of it. Leave one out."
                )
            name = token - wording.first_name + 1
            found[name] = wording.stand_in(name, taken.__contains__)
            taken.add(words[found[name]])
        return found


def _best(proposals: Proposals, worth: tf.Tensor, count: int) -> tf.Tensor:
    """`[images, count]`: the places of the different proposals that are worth most."""
    worth, order = tf.math.top_k(worth, len(proposals.lanes))
    repeats = ones(~is_new_caption(tf.gather(proposals.tokens, order, batch_dims=1)))
    return tf.gather(order, tf.math.top_k(worth + 2 * NEVER * repeats, count).indices, batch_dims=1)


def _best_for_each(worth: tf.Tensor, count: int) -> tf.Tensor:
    """`[images, count]`: for each sentence, its place, its exact form's, or the first name's."""
    lanes = np.arange(count, dtype=np.int32)
    options = np.stack([lanes, count + lanes, np.full_like(lanes, 2 * count)], axis=1)
    choice = tf.argmax(tf.gather(worth, options, axis=1), axis=2, output_type=tf.int32)
    return tf.gather(options.ravel(), 3 * lanes + choice)
