"""Which English words carry no content, and so may well come twice in a caption."""

from __future__ import annotations

from collections.abc import Container, Sequence

NEVER_LAST = frozenset(
    "a an the and or but of with at to from into onto for as while its their is are".split()  # noqa: SIM905
)
FUNCTION_WORDS = NEVER_LAST | frozenset(
    "in on by up down out off over under near next behind through his her it that has 's".split()  # noqa: SIM905
)
_ENOUGH_FUNCTION_WORDS = 8  # Other languages have a few of them by chance.
_ENOUGH_NEW_WORDS = 5


def is_another_language(words: Sequence[str], english: Container[str]) -> bool:
    """Whether a vocabulary has few function words, and mostly words that `english` lacks."""
    new = sum(word not in english for word in words)
    is_mostly_new = new >= _ENOUGH_NEW_WORDS and 2 * new > len(words)
    return is_mostly_new and len(FUNCTION_WORDS.intersection(words)) < _ENOUGH_FUNCTION_WORDS


def content_of(word: str) -> str:
    """What a word has in common with its regular plural; empty for a function word."""
    if word in FUNCTION_WORDS:
        return ""
    if word.endswith(("ies", "ie")):  # puppies and cookies
        return word.removesuffix("s").removesuffix("ie") + "y"
    if word.endswith(("ches", "shes", "xes", "sses", "buses")):
        return word.removesuffix("es")
    return word if word.endswith(("ss", "us")) else word.removesuffix("s")
