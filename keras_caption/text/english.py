"""What is known of English: function words, plurals and articles, and telling it from others."""

from __future__ import annotations

import functools
from collections.abc import Collection, Container
from typing import Any

NEVER_LAST = frozenset(
    "a an the and or but of with at to from into onto for as while its their is are".split()  # noqa: SIM905
)
FUNCTION_WORDS = NEVER_LAST | frozenset(
    "in on by up down out off over under near next behind through his her it that has 's".split()  # noqa: SIM905
)
PLAIN_ADJECTIVES = frozenset(
    "black white brown gray grey red orange yellow green blue pink purple tan small little large "  # noqa: SIM905
    "big young old".split()
)
_ENOUGH_FUNCTION_WORDS = 8  # Other languages have a few of them by chance.
_ENOUGH_NEW_WORDS = 5


def is_another_language(words: Collection[str], known: Container[str]) -> bool:
    """Whether distinct `words` are mostly new to `known`, and share few function words with it."""
    new = sum(word not in known for word in words)
    shared = sum(word in known for word in FUNCTION_WORDS.intersection(words))
    return new >= _ENOUGH_NEW_WORDS and 2 * new > len(words) and shared < _ENOUGH_FUNCTION_WORDS


def plural_of(word: str) -> str:
    """The word itself if it has no plural, or seems to be one."""
    is_plural = word.endswith("s") and not word.endswith(("ss", "us", "is"))
    return word if is_plural or not word[-1].isalpha() else _inflect().plural_noun(word)


def singular_of(word: str) -> str:
    return _inflect().singular_noun(word) or word


def takes_an(word: str) -> bool:
    """Whether the article is "an": an hour, but a unicorn."""
    return _inflect().a(word).startswith("an ")


def content_of(word: str) -> str:
    """A stem that a word shares with its regular plural; empty for a function word.

    Every search stems its whole vocabulary, and cannot wait for `inflect` to load.
    """
    if word in FUNCTION_WORDS:
        return ""
    if word.endswith(("ies", "ie")):  # puppies and cookies
        return word.removesuffix("s").removesuffix("ie") + "y"
    if word.endswith(("ches", "shes", "xes", "sses", "buses")):
        return word.removesuffix("es")
    return word if word.endswith(("ss", "us")) else word.removesuffix("s")


@functools.cache
def _inflect() -> Any:
    import inflect  # It takes a second or two.

    return inflect.engine()
