"""What a user asks of a caption's words, as token ids. An impossible wish is refused here."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from keras_caption.data.vocabulary import Vocabulary
from keras_caption.decoding.constraints import Phrase
from keras_caption.decoding.settings import SearchSettings
from keras_caption.errors import CaptionError
from keras_caption.metrics.english import content_of
from keras_caption.tokens import END, UNKNOWN

FIRST_NODE, LAST_NODE = 0, 1


class Edge(NamedTuple):
    """Each path from `FIRST_NODE` to `LAST_NODE` spells something that is excluded.

    It is a graph and not a list, as word pieces can spell one word in very many ways.
    """

    source: int
    token: int
    target: int

    def reversed(self) -> Edge:
        ends = {FIRST_NODE: LAST_NODE, LAST_NODE: FIRST_NODE}
        source, target = (ends.get(node, node) for node in (self.target, self.source))
        return Edge(source, self.token, target)


class Steering(NamedTuple):
    include: Sequence[Phrase] = ()
    exclude: Sequence[Edge] = ()
    start: Phrase = ()
    continuations: Sequence[int] = ()  # the word pieces that would lengthen the start's last word
    contents: Sequence[
        int
    ] = ()  # by id; of the tokens that share a number above 0, one may be said


UNSTEERED = Steering()


def known_phrases(vocabulary: Vocabulary, texts: Sequence[str]) -> tuple[Phrase, ...]:
    if not texts:
        return ()
    encoded = vocabulary.encode(texts).to_list()
    for text, ids in zip(texts, encoded, strict=True):
        if not ids or UNKNOWN in ids:
            unknown = (word for word in vocabulary.split(text) if not _knows(vocabulary, word))
            raise CaptionError(
                f"The model cannot write {next(unknown, text)!r}: it is not in the vocabulary. "
                "Teach it with `keras-caption learn` first."
            )
    return tuple(dict.fromkeys(tuple(ids) for ids in encoded))


def steering_of(
    vocabulary: Vocabulary, settings: SearchSettings, include: Sequence[Phrase] = ()
) -> Steering:
    (start,) = known_phrases(vocabulary, [settings.start]) if settings.start else ((),)
    nodes, exclude = itertools.count(LAST_NODE + 1), []
    required = [("start with", start), *(("include", phrase) for phrase in include)]
    for text in settings.exclude:
        edges = _spellings(vocabulary, text, nodes)
        for verb, phrase in required:
            if _spells(phrase, edges):
                raise CaptionError(
                    f"A caption cannot {verb} {vocabulary.decode(phrase)!r} and exclude {text!r}. "
                    "Leave one out."
                )
        exclude += edges
    for verb, phrase in required:
        _check_fits(phrase, f"A caption cannot {verb} {vocabulary.decode(phrase)!r}", settings)
    missing = [phrase for phrase in include if phrase not in _runs(start, len(phrase))]
    asked_for = [*start, *itertools.chain(*missing)]
    contents = _contents(vocabulary, asked_for) if settings.no_repeat_words else ()
    return Steering(missing, exclude, start, vocabulary.continuations if start else (), contents)


def _contents(vocabulary: Vocabulary, asked_for: Sequence[int]) -> list[int]:
    """A word that the user asks for twice is free, and so are the pieces that continue a word."""
    contents, numbers = list(map(content_of, vocabulary.tokens)), {"": 0}
    asked = [contents[token] for token in asked_for]
    numbers.update((content, 0) for content in asked if asked.count(content) > 1)
    for token in [*range(END + 1), *vocabulary.continuations]:
        contents[token] = ""
    return [numbers.setdefault(content, len(numbers)) for content in contents]


def _knows(vocabulary: Vocabulary, word: str) -> bool:
    return UNKNOWN not in vocabulary.encode([word]).to_list()[0]


def _spellings(vocabulary: Vocabulary, text: str, nodes: itertools.count[int]) -> list[Edge]:
    """The graph of one excluded text. It has no path if the model cannot write that text."""
    words = vocabulary.split(text)
    if not words:
        raise CaptionError(f"exclude takes words, but {text!r} has none. Leave it out.")
    places = [FIRST_NODE, *itertools.islice(nodes, len("".join(words)) - 1), LAST_NODE]
    offsets = itertools.accumulate(map(len, words), initial=0)
    names = [name for name in vocabulary.names if f" {' '.join(words)} " in f" {name} "]
    return [Edge(FIRST_NODE, vocabulary.ids[name], LAST_NODE) for name in names] + [
        Edge(places[offset + begin], token, places[offset + end])
        for word, offset in zip(words, offsets, strict=False)
        for begin, token, end in vocabulary.parts_of(word)
    ]


def _spells(phrase: Phrase, edges: Sequence[Edge]) -> bool:
    reached: set[int] = set()
    for token in phrase:
        sources = reached | {FIRST_NODE}
        reached = {edge.target for edge in edges if edge.token == token and edge.source in sources}
        if LAST_NODE in reached:
            return True
    return False


def _check_fits(phrase: Phrase, refusal: str, settings: SearchSettings) -> None:
    if len(phrase) > settings.max_length:
        raise CaptionError(
            f"{refusal}: that is {len(phrase)} tokens, and max_length is {settings.max_length}. "
            "Raise max_length."
        )
    runs = _runs(phrase, settings.no_repeat_ngram)
    if settings.no_repeat_ngram and len(set(runs)) < len(runs):
        raise CaptionError(f"{refusal}, which repeats itself. Set no_repeat_ngram to 0.")


def _runs(phrase: Phrase, length: int) -> list[Phrase]:
    return [phrase[begin : begin + length] for begin in range(len(phrase) - length + 1)]
