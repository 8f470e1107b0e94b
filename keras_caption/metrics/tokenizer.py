"""Splits captions for scoring as coco-caption's Penn Treebank tokenizer does, without Java."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import regex

from keras_caption.errors import CaptionError

Tokens = Sequence[str]

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# Marks and joiners belong to their word: Devanagari writes most of its vowels with them.
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--{_UNSPACED}]"
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|jr|sr|st|mt|ft|ave|blvd|rd|inc|co|corp|ltd|bros|dept|etc|vs|"
    "jan|feb|aug|sept|oct|nov|dec"
)
_CLITIC = rf"(?:n't|'(?:s|m|d|re|ve|ll))(?!{_LETTER})"
_TOKEN = regex.compile(
    rf"""
      [a-z]+(?=\s|$)                                # most words, matched quickly
    | {_UNSPACED}\p{{M}}*
    | {_CLITIC} | 'n' | '(?:n|em|[2-9]0s)\b
    | (?:[a-z](?:\.[a-z])+|{_ABBREVIATIONS})\.(?!{_LETTER})
    | [a-z]\.(?=\s+\S) | no\.(?=\s?\d)              # an initial; "no. 5"
    | \d*(?:[.,:]\d+)+(?:-{_LETTER}+)*              # 3.5, 5,000, 5:30
    | (?:[dlo]'(?={_LETTER}{{2}}))?{_LETTER}+       # o'clock
      (?:(?:[-_/]|(?<=\p{{L}})[.!?](?=\p{{L}})|(?<=[aeiouy])'(?=[aeiou])){_LETTER}+)*
    | [?!]{{2,}}
    | [^\s\p{{C}}\p{{M}}]
    """,
    regex.VERBOSE | regex.V1,
)
_TWO_WORDS_IN_ONE = regex.compile(r"\b(?:can(?=not\b)|(?:gon|wan)(?=na\b)|got(?=ta\b))|\B(?=n't\b)")
_TURKISH_LETTER = regex.compile("[ığĞ]")
_DROPPED = frozenset("'\"`.?!,:;-‐–—―“”„‚«»‹›¿¡。、・「」『』।॥،؟។៕၊။")
# coco-caption means to drop brackets but, after lower-casing, misses them: they count as words.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def tokenize(text: str) -> list[str]:
    """Lower-case words without punctuation; scripts without spaces by character."""
    text = unicodedata.normalize("NFKC", text).replace("İ", "i")
    if _TURKISH_LETTER.search(text):
        text = text.replace("I", "ı")
    text = text.lower().replace("’", "'").replace("‘", "'")
    text = _TWO_WORDS_IN_ONE.sub(r"\g<0> ", text)
    return [_BRACKETS.get(token, token) for token in _TOKEN.findall(text) if token not in _DROPPED]


def tokenize_aligned(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> tuple[list[Tokens], list[list[Tokens]]]:
    check_aligned(candidates, references)
    return (
        [tokenize(candidate) for candidate in candidates],
        [[tokenize(reference) for reference in group] for group in references],
    )


def check_aligned(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> None:
    """Refuses anything but one caption and a list of references for each image."""
    if len(candidates) != len(references):
        raise CaptionError(
            f"Got {len(candidates)} captions but references for {len(references)} images. "
            "Give one caption and one list of references for each image."
        )
    if len(candidates) == 0:
        raise CaptionError("There are no captions to score. Give at least one image.")
    for index, group in enumerate(references):
        if isinstance(group, str) or len(group) == 0:
            raise CaptionError(
                f"The references of image {index} are {group!r}. "
                "Give each image a list of one or more reference captions."
            )
