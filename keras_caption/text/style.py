"""How captions begin and end: with a capital or not, and with which full stop."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple

import regex

from keras_caption.text.spelling import STOPS

Scene = tuple[str, ...]  # the captions of one image

_FIRST_WORD = regex.compile(r"\p{L}*")
_SHOUTED = regex.compile(r"(?:\p{Lu}\S*+\s*+){4,}\W*")
_ODD_SHARE = 0.05
_LAST_WORD = regex.compile(r"(?r)\p{L}*$")


class Style(NamedTuple):
    """What most captions do. It is for text that the model did not learn from them."""

    capital: bool = False
    stop: str = ""  # with the space before it, as in Flickr8k's " ."

    @classmethod
    def of(cls, captions: Sequence[str]) -> Style:
        capitals = sum(text[:1].isupper() - text[:1].islower() for text in captions)
        stops = collections.Counter(
            regex.sub(r"\s+", " ", _Parts.of(text).stop) for text in captions
        )
        return cls(capitals > 0, max(stops, key=stops.__getitem__, default=""))


def capitalised(text: str) -> str:
    """A first word such as "iPhone" stays as it is."""
    return text[:1].title() + text[1:] if text.partition(" ")[0].islower() else text


def evened(scenes: Sequence[Scene]) -> list[Scene]:
    """Where an image's captions differ in their first capital or their stop, takes the commoner.

    The image cannot tell a model which to write. It would learn to toss a coin, and a search
    would fill its beam with one caption, written in four ways.
    """
    if all(len(scene) < 2 for scene in scenes):
        return list(scenes)
    parted = [list(map(_Parts.of, scene)) for scene in _without_shouting(scenes)]
    openings = collections.Counter(each.first for scene in parted for each in scene)
    endings = collections.Counter((each.last, each.stop) for scene in parted for each in scene)

    def even(caption: _Parts, scene: list[_Parts]) -> str:
        first = caption.first
        if any(other.first[:1].isupper() != first[:1].isupper() for other in scene):
            first = max(first, first[:1].swapcase() + first[1:], key=openings.__getitem__)
        stops = [caption.stop, *(other.stop for other in scene)]
        stop = max(stops, key=lambda each: endings[caption.last, each])
        return first + caption.body[len(caption.first) :] + (stop if caption.last else caption.stop)

    return [tuple(even(caption, scene) for caption in scene) for scene in parted]


def _without_shouting(scenes: Sequence[Scene]) -> Sequence[Scene]:
    """The odd caption in capitals or Title Case, among others of its image that are not."""
    shouts = [[bool(_SHOUTED.fullmatch(text)) for text in scene] for scene in scenes]
    if sum(map(sum, shouts)) > _ODD_SHARE * sum(map(len, shouts)):
        return scenes
    return [
        tuple(
            text.capitalize() if is_shouted and 2 * sum(flags) < len(flags) else text
            for text, is_shouted in zip(scene, flags, strict=True)
        )
        for scene, flags in zip(scenes, shouts, strict=True)
    ]


class _Parts(NamedTuple):
    body: str  # all but the stop
    stop: str
    first: str  # the letters that the body begins with
    last: str

    @classmethod
    def of(cls, caption: str) -> _Parts:
        text = caption.strip()
        body = text[:-1].rstrip() if text[-1:] in STOPS else text
        first, last = _FIRST_WORD.match(body), _LAST_WORD.search(body)
        assert first and last
        return cls(body, text[len(body) :], first[0], last[0])
