"""Teaching a lesson to a copy of a model, with every old weight fixed.

A plan is made from the model, as it decides which tokens the copy needs, and then taught.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from keras_caption.decoding.generator import Generator
from keras_caption.layers.learned_words import NOUNS, Kind, Term
from keras_caption.layers.memory import directions
from keras_caption.learning import rows
from keras_caption.learning.context import context_of
from keras_caption.learning.detectors import counter_examples, fit_detectors
from keras_caption.learning.grammar import grammar_of
from keras_caption.learning.lesson import Lesson, token_of
from keras_caption.learning.usage import families, usage_of
from keras_caption.text.english import plural_of

_MOSTLY = 0.5
_LEAST_SHARE = 0.12  # of the model's guesses in a new word's place, for a word that it may replace
_LEAST_NOUN_GUESSES = 0.2


def plan_of(teacher: Generator, lesson: Lesson) -> LessonPlan | PaperPlan:
    return (LessonPlan if lesson.detect else PaperPlan)(teacher, lesson)


def _fit_rows(
    student: Generator, batches: rows.Batches, ids: np.ndarray, old_size: int, lesson: Lesson
) -> np.ndarray:
    """Trains every decoder's rows, and gives the first one's guesses in the words' places."""
    untrained = student.stages.learned_words.lexicon.untrained
    guesses = [
        rows.fit_rows(decoder, batches, ids, old_size, untrained, lesson.fix_baseline)
        for decoder in student.decoders
    ]
    return guesses[0]


class PaperPlan:
    """Only the rows, with no detector and no rule about sentences."""

    def __init__(self, teacher: Generator, lesson: Lesson):
        self.tokens, self._lesson, self._old_size = lesson.tokens, lesson, len(teacher.vocabulary)

    def teach(self, student: Generator) -> None:
        ids = np.array([student.vocabulary.ids[token] for token in self.tokens], np.int32)
        batches = rows.batches_of(student, self._lesson.features, self._lesson.captions)
        _fit_rows(student, batches, ids, self._old_size, self._lesson)


class LessonPlan:
    """`tokens` are the lesson's words, and the plurals that come along."""

    def __init__(self, teacher: Generator, lesson: Lesson):
        self._teacher, self._lesson, self._grammar = teacher, lesson, grammar_of(teacher)
        old, words = teacher.vocabulary, list(lesson.tokens)
        grown = old.with_words(words)
        kinds = np.pad(self._grammar.kinds, (0, len(grown) - len(old)))
        kinds[[grown.ids[word] for word in words]] = Kind.LEARNED
        texts = list(itertools.chain(*lesson.captions))
        self._captions = grown.encode(texts).to_list()
        self._usage = {word: usage_of(grown.ids[word], self._captions, kinds) for word in words}
        self._capitalised = {token_of(name) for name in lesson.names if name[:1].isupper()}
        self._plurals = {}
        for word in words:
            plural = plural_of(word)
            is_used = plural in grown
            if plural != word and (is_used or (self._grammar.plurals and self._is_counted(word))):
                self._plurals[word] = plural
        derived_before = {
            old.tokens[form] for form in teacher.stages.learned_words.lexicon.untrained
        }
        trained = {*words, *(word for word in old.words if word not in derived_before)}
        self._unseen = [plural for plural in self._plurals.values() if plural not in trained]
        self.tokens = list(dict.fromkeys([*words, *self._unseen]))

    def teach(self, student: Generator) -> None:
        ids = student.vocabulary.ids
        stand_ins, things = self._from_photos(student)
        pairs = [(ids[word], ids[p]) for word, p in self._plurals.items() if p in self._unseen]
        kinds = np.pad(self._grammar.kinds, (0, len(ids) - len(self._grammar.kinds)))
        for word in self.tokens:
            kinds[ids[word]] = self._grammar.kind_of_new(word, not self._is_a_name(word))
        terms = [
            self._term(words, stand_ins, ids)._replace(context=self._context(student, words))
            for words in things
        ]
        for decoder in student.decoders:
            rows.derive_plurals(decoder, pairs, self._grammar.plurals)
        learned = student.stages.learned_words
        learned.share(pairs)
        learned.lexicon = learned.lexicon.with_terms(terms, kinds, self._grammar.people)

    def _from_photos(
        self, student: Generator
    ) -> tuple[dict[str, dict[int, float]], list[list[str]]]:
        """Gives the weights of the words that each may replace, and the words for each thing."""
        lesson, words = self._lesson, self._lesson.tokens
        ids = np.array([student.vocabulary.ids[word] for word in words], np.int32)
        in_captions = np.array([np.isin(ids, caption) for caption in self._captions])
        owners = np.repeat(np.arange(len(lesson.captions)), list(map(len, lesson.captions)))
        in_photos = np.zeros((len(lesson.captions), len(ids)), bool)
        np.logical_or.at(in_photos, owners, in_captions)
        things = families(words, self._plurals, in_photos, in_captions)
        for thing in things:
            in_photos[:, thing] = in_photos[:, thing].any(axis=1, keepdims=True)
        batches = rows.batches_of(student, lesson.features, lesson.captions)
        photos, old_size = (
            directions(student.standardize(lesson.features)),
            len(self._grammar.kinds),
        )
        known = counter_examples(self._teacher, words)
        guesses = _fit_rows(student, batches, ids, old_size, lesson)
        fit_detectors(student.stages.learned_words, ids, photos.numpy(), in_photos, known)
        shares = zip(words, guesses[:, :old_size], strict=True)
        stand_ins = {word: self._replaceable(word, own) for word, own in shares}
        return stand_ins, [[words[index] for index in thing] for thing in things]

    def _replaceable(self, word: str, guesses: np.ndarray) -> dict[int, float]:
        """Of the model's guesses in the word's place, the frequent ones of its own class."""
        usage, kinds = self._usage[word], self._grammar.kinds
        if self._grammar.is_english and self._is_a_noun(word):
            is_plural = word in self._plurals.values()
            guesses = guesses * np.isin(kinds, NOUNS) * ((kinds == Kind.PLURAL) == is_plural)
            guesses /= max(guesses.sum(), _LEAST_NOUN_GUESSES)
        elif self._grammar.is_english:  # A verb seldom fits into another's sentence.
            guesses = guesses * (kinds == Kind.MODIFIER) * (usage.after_article >= _MOSTLY)
        frequent = np.flatnonzero((guesses >= _LEAST_SHARE) & (kinds != Kind.CONTINUATION))
        return {int(known): usage.mentions * float(guesses[known]) for known in frequent}

    def _term(
        self, words: list[str], stand_ins: Mapping[str, dict[int, float]], ids: Mapping[str, int]
    ) -> Term:
        plurals = {ids[word]: ids[self._plurals[word]] for word in words if word in self._plurals}
        weights: collections.Counter[tuple[int, int]] = collections.Counter()
        for word in words:
            for known, weight in stand_ins[word].items():
                weights[known, ids[word]] = weight  # type: ignore[assignment]
                if known in self._grammar.plurals and ids[word] in plurals:
                    weights[self._grammar.plurals[known], plurals[ids[word]]] = weight  # type: ignore[assignment]
        swaps: dict[int, int] = {}
        for (known, form), _ in weights.most_common():
            swaps.setdefault(known, form)
        forms = list(dict.fromkeys([*(ids[word] for word in words), *plurals.values()]))
        untrained = [ids[word] for word in self._unseen]
        return Term(
            forms,
            [form for form in forms if form in untrained],
            list(plurals.items()),
            list(swaps.items()),
            ids.get(self._subject(words), 0),
        )

    def _context(self, student: Generator, words: Sequence[str]) -> list[tuple[int, float]]:
        ids, captions = {student.vocabulary.ids[word] for word in words}, self._lesson.captions
        owners = [photo for photo, texts in enumerate(captions) for _ in texts]
        pairs = zip(owners, self._captions, strict=True)
        shown = sorted({photo for photo, caption in pairs if not ids.isdisjoint(caption)})
        return context_of(student, self._lesson.features[shown], [captions[i] for i in shown])

    def _subject(self, words: Sequence[str]) -> str:
        """The singular noun that is most often a caption's subject, if one mostly is."""
        counts = {
            word: self._usage[word].mentions * self._usage[word].subject
            for word in words
            if self._is_a_noun(word) and self._usage[word].subject >= _MOSTLY
            if word not in self._plurals.values()
        }
        return max(counts, key=counts.__getitem__, default="")

    def _is_a_noun(self, word: str) -> bool:
        stands_alone = self._usage[word].before_noun < _MOSTLY and word in self._plurals.values()
        return stands_alone or self._is_counted(word) or self._is_a_name(word)

    def _is_counted(self, word: str) -> bool:
        usage = self._usage[word]
        return usage.after_article >= _MOSTLY > usage.before_noun

    def _is_a_name(self, word: str) -> bool:
        if not (usage := self._usage.get(word)):  # a plural that came along
            return False
        looks_it = word in self._capitalised or usage.first >= _MOSTLY
        return looks_it and usage.after_article < _MOSTLY and word not in self._plurals.values()
