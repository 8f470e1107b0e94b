"""Splitting text into words, inside tf.data or outside."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Sequence

import regex
import tensorflow as tf

CONTINUATION = "##"
POSSESSIVE = "'s"

# The version of `split_words`. Version 1 split at `_`, lower-cased Turkish as if it were
# English, and lost that no space stands between a Chinese character and a number.
SPLITTING = 2

# Scripts written without spaces count each character as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー"
# In these too, nothing shows where a word ends.
NO_SPACES = rf"{UNSPACED}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}"
_SPACED_LETTER = rf"[^\P{{L}}{UNSPACED}]"
_LETTERS = rf"(?:{_SPACED_LETTER}|[\p{{M}}\p{{N}}])+"
_JOINERS = {1: "[-'\u200c\u200d]", 2: "[-_'\u200c\u200d]"}
_NO_SPACE_BETWEEN = rf"([{UNSPACED}]\p{{M}}*)({_SPACED_LETTER}|[^\P{{N}}{UNSPACED}])"
_STARTS_UNSPACED = regex.compile(f"[{UNSPACED}]")
_CHUNK = 4096

CUT = "\n"  # stands on each side of a word, once a text's own white space is single spaces
_WHITE_SPACE = r"[\pZ\t-\r\x1c-\x1f\x85]+"  # as for Python's `split`


def cut_as_written(texts: tf.Tensor) -> tf.Tensor:
    """Puts `CUT` around each word and sign, with the space before it. Nothing else is lost.

    The first word gets a space too, so that it is the same token wherever it stands.
    """
    texts = tf.strings.regex_replace(" " + texts, _WHITE_SPACE, " ")
    texts = tf.strings.regex_replace(texts, rf" $|^ ([{UNSPACED}])", r"\1")
    texts = tf.strings.regex_replace(texts, r"( ?['’]s)\b", rf"{CUT}\1")
    joined = rf"{_LETTERS}(?:(?:{_JOINERS[SPLITTING]}|’){_LETTERS})*"
    word = rf"{CUT}( ?['’]s)|( ?(?:[{UNSPACED}]\p{{M}}*|{joined}|.))"
    return tf.strings.regex_replace(texts, word, rf"{CUT}\1\2{CUT}")


def words_between_cuts(texts: tf.Tensor) -> tf.RaggedTensor:
    parts = tf.strings.split(texts, CUT)
    return tf.ragged.boolean_mask(parts, parts.with_values(parts.values != ""))


def split_words(
    texts: tf.Tensor, splitting: int = SPLITTING, marked: bool = False
) -> tf.RaggedTensor:
    """Strings `[texts]` to lower-case words `[texts, words]`, without punctuation.

    If `marked`, a word that directly follows a Chinese or Japanese character starts with `##`.
    """
    import tensorflow_text  # Captioning and exported graphs do without it.

    if splitting > 1:
        texts = _with_turkish_i(tensorflow_text.normalize_utf8(texts, "NFC"))
    texts = tensorflow_text.normalize_utf8(tf.strings.lower(texts, encoding="utf-8"), "NFC")
    texts = tf.strings.regex_replace(texts, "#", " ")
    if marked and splitting > 1:
        texts = tf.strings.regex_replace(texts, _NO_SPACE_BETWEEN, rf"\1{CONTINUATION}\2")
    texts = tf.strings.regex_replace(texts, "’", "'")
    texts = tf.strings.regex_replace(texts, rf"{POSSESSIVE}\b", f" {POSSESSIVE}")
    spaced = rf"\d+(?:[.,:]\d+)+|{_LETTERS}(?:{_JOINERS[splitting]}{_LETTERS})*"
    word = rf"[{UNSPACED}]\p{{M}}*|{POSSESSIVE}\b|(?:{CONTINUATION})?(?:{spaced})"
    texts = tf.strings.regex_replace(texts, rf"(?s)({word})|.", r"\1 ")
    return tensorflow_text.WhitespaceTokenizer().tokenize(texts)


def join_names(words: tf.RaggedTensor, names: Sequence[str]) -> tf.RaggedTensor:
    """Makes one word, with spaces in it, of each run of words that spells one of `names`."""
    if not names:
        return words
    # Each word has its own space on both sides, and no word holds a plus sign.
    texts = " " + tf.strings.reduce_join(words, axis=1, separator="  ") + " "
    for name in sorted(names, key=len, reverse=True):
        pattern = f" (?:{CONTINUATION})?{'  '.join(map(re.escape, name.split()))} "
        texts = tf.strings.regex_replace(texts, pattern, f" {'+'.join(name.split())} ")
    return tf.strings.regex_replace(tf.strings.split(texts), r"\+", " ")


def words_of(text: str, marked: bool = False) -> list[str]:
    words = split_words(tf.constant([text]), marked=marked)
    return [word.decode() for word in words.values.numpy()]


def count_words(
    captions: Sequence[str], marked: bool = False, splitting: int = SPLITTING
) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for chunk in in_chunks(captions):
        counts.update(
            word.decode() for word in split_words(chunk, splitting, marked=marked).values.numpy()
        )
    return counts


def in_chunks(captions: Sequence[str]) -> Iterator[tf.Tensor]:
    for start in range(0, len(captions), _CHUNK):
        yield tf.constant(captions[start : start + _CHUNK], tf.string)


def written_form(token: str) -> str:
    """The token as it appears in a caption, with the space before it if it takes one."""
    if " " in token:
        return "".join(map(written_form, token.split()))
    if token.startswith(CONTINUATION):
        return token.removeprefix(CONTINUATION)
    return token if token == POSSESSIVE or _STARTS_UNSPACED.match(token) else f" {token}"


def _with_turkish_i(texts: tf.Tensor) -> tf.Tensor:
    """İ is the capital of i, and I that of ı in a text that has the Turkish letters ı or ğ."""
    texts = tf.strings.regex_replace(texts, "İ", "i")
    is_turkish = tf.strings.regex_full_match(texts, "(?s).*[ığĞ].*")
    return tf.where(is_turkish, tf.strings.regex_replace(texts, "I", "ı"), texts)
