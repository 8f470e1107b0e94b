"""Captions as sentences of written words, and which of them were written with care."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from keras_caption.data.tokenizer import UNSPACED

_LETTERS = rf"(?:[^\P{{L}}{UNSPACED}]|[\p{{M}}\p{{N}}])+"
_POSSESSIVE = r"['’][sS]\b"
_MISSING_SPACE = r"(?<=\p{Ll}{3})\.\p{Lu}"
_JOINER = rf"(?!{_POSSESSIVE}|{_MISSING_SPACE})[-_'’./&\u200c\u200d]|(?<=\d)[,:](?=\d)"
_WORD = regex.compile(
    rf"[{UNSPACED}]|{_POSSESSIVE}|\p{{Sc}}?{_LETTERS}(?:(?:{_JOINER}){_LETTERS})*[%°]?[.!?]?"
)
_INITIALS = regex.compile(r"(?:\p{L}{1,2}\.){2,}")
_ENDS = (".", "!", "?")
_LONGEST_ABBREVIATION = 4
_LONGEST_SMALL_WORD = 3  # which Title Case may leave in lower case
_SHARE_THAT_MAKES_A_STYLE = 0.8
_WEIGHT_WITHOUT_CAPITALS = 0.25  # Its writer may never use any.


class Sentence(NamedTuple):
    words: list[str]  # such as "U.S.", "10:30" and "'s"
    weight: float


def read_sentences(captions: Iterable[str]) -> list[Sentence]:
    counted = collections.Counter(captions)
    rows = list(map(_WORD.findall, counted))
    abbreviations = _abbreviations(rows)
    return [
        Sentence(words, count * (_WEIGHT_WITHOUT_CAPITALS if caption.islower() else 1))
        for (caption, count), row in zip(counted.items(), rows, strict=True)
        for words in _split(row, abbreviations)
    ]


def careful(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Without those in capitals or Title Case, unless nearly all are written that way."""
    suspects: list[Sentence] = []
    others: list[Sentence] = []
    for sentence in sentences:
        (suspects if _looks_like_a_title(sentence.words) else others).append(sentence)
    if len(suspects) > _SHARE_THAT_MAKES_A_STYLE * len(sentences):
        return list(sentences)
    seen = collections.Counter(itertools.chain.from_iterable(each.words[1:] for each in others))

    def is_mostly_names(words: list[str]) -> bool:
        capitals = [word for word in words[1:] if has_capital(word)]
        common = sum(seen[word.lower()] > seen[word] for word in capitals)
        is_uniform = "".join(words).isupper() or len(capitals) == len(words) - 1 > 2
        return 2 * common <= len(capitals) and not is_uniform

    return others + [each for each in suspects if is_mostly_names(each.words)]


def has_capital(word: str) -> bool:
    return word != word.lower()


def is_small(word: str) -> bool:
    return len(word) <= _LONGEST_SMALL_WORD and word.islower()


def _looks_like_a_title(words: list[str]) -> bool:
    if not has_capital("".join(words[1:])):
        return False
    lower = [word for word in words[1:] if not has_capital(word)]
    return all(map(is_small, filter(str.islower, lower))) and 2 * len(lower) <= len(words) - 1


def _abbreviations(rows: Sequence[list[str]]) -> set[str]:
    """The words that mostly have a dot after them, in places where no sentence seems to end."""
    seen = collections.Counter(itertools.chain.from_iterable(rows))
    inside = collections.Counter(
        word
        for row in rows
        for word, following in itertools.pairwise(row)
        if word[-1] == "." and len(word) - 1 <= _LONGEST_ABBREVIATION and word[0].isalpha()
        if has_capital(word) or (has_capital(row[0]) and not has_capital(following))
    )
    dotted = {word for word, count in inside.items() if 2 * count > seen[word] + seen[word[:-1]]}
    return dotted | set(filter(_INITIALS.fullmatch, seen))


def _split(row: list[str], abbreviations: set[str]) -> Iterator[list[str]]:
    words: list[str] = []
    for word in row:
        if word.endswith(_ENDS) and word not in abbreviations:
            yield [*words, word[:-1]]
            words = []
        else:
            words.append(word)
    if words:
        yield words
