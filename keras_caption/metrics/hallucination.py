"""Finding the things that a caption names and no reference has (CHAIR, Rohrbach et al. 2018)."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from keras_caption.errors import CaptionError
from keras_caption.metrics.bootstrap import Tally, ratio
from keras_caption.metrics.concepts import plain_words
from keras_caption.text.english import plural_of

PERSON = "person"

_MOST_WORDS_IN_A_NAME = 8

_Phrase = tuple[str, ...]


class Mention(NamedTuple):
    words: str  # as the caption has them
    things: frozenset[str]


class Synonyms:
    """Things, each with the words that name it. A word in brackets counts only in references."""

    def __init__(self, things: Mapping[str, str | Iterable[str]]):
        self._in_captions: dict[_Phrase, set[str]] = {}
        self._in_references: dict[_Phrase, set[str]] = {}
        for thing, words in things.items():
            for name in (thing, *([words] if isinstance(words, str) else words)):
                self._add(name, thing.lower())
        if not self._in_captions:
            raise CaptionError(
                "The synonyms name no thing. Give one thing a line, with commas between the "
                "words for it, such as: couch, sofa, settee"
            )
        self._longest = max(map(len, self._in_references))
        self.has_people = PERSON in map(str.lower, things)

    @classmethod
    def from_text(cls, text: str) -> Synonyms:
        """One thing a line, its words separated as a person or a spreadsheet would."""
        things: dict[str, list[str]] = {}
        for line in text.splitlines():
            cells = (cell.strip().strip('"').strip() for cell in re.split(r"[,;\t，、]", line))
            names = [cell for cell in cells if cell]
            if names and not names[0].startswith("#"):
                things.setdefault(names[0], []).extend(names[1:])
        return cls(things)

    def mentions(self, caption: str) -> list[Mention]:
        return list(self._find(caption, self._in_captions))

    def shown(self, references: Sequence[str]) -> set[str]:
        """The things that any of a photo's references has."""
        found = (each for text in references for each in self._find(text, self._in_references))
        return {thing for mention in found for thing in mention.things}

    def _add(self, name: str, thing: str) -> None:
        is_hint = name.startswith("(") and name.endswith(")")
        phrase = tuple(plain_words(name[1:-1] if is_hint else name))
        if len(phrase) > _MOST_WORDS_IN_A_NAME:
            raise CaptionError(
                f"The synonym {name!r:.80} has more than {_MOST_WORDS_IN_A_NAME} words. Put "
                "commas between the words for a thing, such as: couch, sofa, settee"
            )
        for form in (phrase, (*phrase[:-1], plural_of(phrase[-1]))) if phrase else ():
            self._in_references.setdefault(form, set()).add(thing)
            if not is_hint:
                self._in_captions.setdefault(form, set()).add(thing)

    def _find(self, text: str, known: Mapping[_Phrase, set[str]]) -> Iterator[Mention]:
        words, start = tuple(plain_words(text)), 0
        while start < len(words):
            phrases = (words[start : start + size] for size in range(self._longest, 0, -1))
            phrase = next((each for each in phrases if each in known), None)
            if phrase:
                yield Mention(_joined(phrase), frozenset(known[phrase]))
            start += len(phrase) if phrase else 1


@functools.cache
def default_synonyms() -> Synonyms:
    file = resources.files("keras_caption.metrics").joinpath("synonyms.txt")
    return Synonyms.from_text(file.read_text(encoding="utf-8"))


def inventions(
    captions: Sequence[str], references: Sequence[Sequence[str]], synonyms: Synonyms
) -> tuple[list[list[str]], dict[str, Tally]]:
    """Each caption's words for things that no reference has, and the shares that have any."""
    shown = [synonyms.shown(group) for group in references]
    said = [synonyms.mentions(caption) for caption in captions]
    invented = [
        list(dict.fromkeys(mention.words for mention in mentions if mention.things - things))
        for mentions, things in zip(said, shown, strict=True)
    ]
    if not any(shown) and not any(said):  # Another language or field: 0% would claim too much.
        return invented, {}
    tallies = {"invented_share": ratio([bool(words) for words in invented])}
    nobody = np.array([PERSON not in things for things in shown])
    if synonyms.has_people and nobody.any():
        somebody = [any(PERSON in mention.things for mention in mentions) for mentions in said]
        tallies["invented_person_share"] = ratio(nobody & somebody, nobody)
    return invented, tallies


def _joined(phrase: _Phrase) -> str:
    """Scripts without spaces come as single characters."""
    return ("" if all(len(word) == 1 for word in phrase) else " ").join(phrase)
