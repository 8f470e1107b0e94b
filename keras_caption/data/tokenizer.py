"""Splitting text into words, inside tf.data or outside."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

import regex
import tensorflow as tf

CONTINUATION = "##"
POSSESSIVE = "'s"

# Scripts written without spaces count each character as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
_LETTERS = rf"(?:[^\P{{L}}{_UNSPACED}]|[\p{{M}}\p{{N}}])+"
_JOINER = "[-'\u200c\u200d]"
_WORD = rf"[{_UNSPACED}]\p{{M}}*|{POSSESSIVE}\b|\d+(?:[.,:]\d+)+|{_LETTERS}(?:{_JOINER}{_LETTERS})*"
_STARTS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_CHUNK = 4096


def split_words(texts: tf.Tensor) -> tf.RaggedTensor:
    """Strings `[texts]` to lower-case words `[texts, words]`, without punctuation."""
    import tensorflow_text  # Captioning and exported graphs do without it.

    texts = tensorflow_text.normalize_utf8(tf.strings.lower(texts, encoding="utf-8"), "NFC")
    texts = tf.strings.regex_replace(texts, "’", "'")
    texts = tf.strings.regex_replace(texts, rf"{POSSESSIVE}\b", f" {POSSESSIVE}")
    texts = tf.strings.regex_replace(texts, rf"(?s)({_WORD})|.", r"\1 ")
    return tensorflow_text.WhitespaceTokenizer().tokenize(texts)


def words_of(text: str) -> list[str]:
    return [word.decode() for word in split_words(tf.constant([text])).values.numpy()]


def count_words(captions: Sequence[str]) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for chunk in in_chunks(captions):
        counts.update(word.decode() for word in split_words(chunk).values.numpy())
    return counts


def in_chunks(captions: Sequence[str]) -> Iterator[tf.Tensor]:
    for start in range(0, len(captions), _CHUNK):
        yield tf.constant(captions[start : start + _CHUNK], tf.string)


def written_form(token: str) -> str:
    """The token as it appears in a caption, with the space before it if it takes one."""
    if token.startswith(CONTINUATION):
        return token.removeprefix(CONTINUATION)
    return token if token == POSSESSIVE or _STARTS_UNSPACED.match(token) else f" {token}"
