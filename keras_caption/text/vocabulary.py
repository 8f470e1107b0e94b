"""The words that a model can read and write."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.text import splitting as rules
from keras_caption.text.spelling import Spelling, usual_forms
from keras_caption.text.tokenizer import Span, Tokenizer
from keras_caption.text.tokens import SPECIAL_TOKENS, UNKNOWN

TOKENIZERS = ("word", "wordpiece")
DEFAULT_MAX_WORDS = 10_000


class Relative(NamedTuple):
    """The known token that a new one starts from, and the new one's log-odds against it."""

    token: int
    first: float = 0.0  # at the start of a caption
    later: float = 0.0


class Vocabulary(Tokenizer):
    """Lower-case words by id, after the special tokens. `from_captions` gives one with capitals.

    Args:
        words: The words or word pieces, without the special tokens.
        tokenizer: `"word"` or `"wordpiece"`.
        max_length: The longest caption that a search writes by default, in tokens.
        splitting: The version of the rules that split a caption, which a stored model keeps.
        spelling: The words' capitals, for `sentence=True`.
    """

    kind = "lower-case"
    is_lower_case = True

    counted_from: Any = None  # the prepared data of `data.vocabulary`; no copy or file keeps it

    def __init__(
        self,
        words: Iterable[str],
        tokenizer: str = "word",
        max_length: int = 20,
        splitting: int = rules.SPLITTING,
        spelling: Mapping[str, Any] | None = None,
    ):
        if tokenizer not in TOKENIZERS:
            raise CaptionError(f"tokenizer must be one of {TOKENIZERS}, but is {tokenizer!r}.")
        if splitting not in range(1, rules.SPLITTING + 1):
            raise CaptionError(f"Splitting rules {splitting!r} are unknown. Upgrade keras-caption.")
        self.splitting = splitting
        self.spelling = Spelling() if spelling is None else Spelling.from_config(spelling)
        self.tokens = tuple(dict.fromkeys([*SPECIAL_TOKENS, *words]))
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.appendix: Sequence[str] = ()
        if not self.words:
            raise CaptionError("The vocabulary has no words. Add captions or lower min_count.")

    @staticmethod
    def from_captions(
        captions: Sequence[str],
        *,
        min_count: int | None = None,
        max_words: int = DEFAULT_MAX_WORDS,
        lowercase: bool = False,
        tokenizer: str = "word",
    ) -> Vocabulary:
        """A vocabulary that writes these captions exactly as they are.

        Args:
            min_count: A word of fewer captions is spelled from pieces. By default it is 2, and 5
                from 20,000 captions on.
            max_words: The most words and pieces. Single characters are kept beyond it.
            lowercase: Drops capitals and punctuation, as the papers do. A rare word is then
                unknown, unless the `tokenizer` is `"wordpiece"`.
        """
        from keras_caption.text.counting import counted  # It builds on this module.

        options = {"min_count": min_count, "max_words": max_words, "tokenizer": tokenizer}
        return counted(captions, lowercase, **options)

    def with_words(self, words: Iterable[str]) -> Vocabulary:
        """A copy with more lower-case words or names, which `encode` finds in any letter case."""
        spelling = self.spelling.get_config()
        return Vocabulary([*self.words, *words], self.tokenizer, self.max_length, spelling=spelling)

    def after(self, older: Vocabulary) -> Vocabulary:
        """For fine-tuning: an older model's tokens, with their ids, and then the new ones."""
        if not older.is_lower_case:
            return older.with_words(word for word in self.words if word not in older)
        if self.tokenizer != older.tokenizer:
            raise CaptionError(
                f"The model's tokenizer is {older.tokenizer!r}, so it cannot take the "
                f"words of a {self.tokenizer!r} vocabulary."
            )
        joined = older.with_words(self.words)
        joined.splitting = self.splitting
        joined.spelling = older.spelling.merged(self.spelling, older, self)
        return joined

    def relatives(self, older: Vocabulary) -> dict[int, Relative]:
        """By id, for the tokens that came `after` the older ones and are like one of them."""
        return {}

    def learn_spelling(self, captions: Sequence[str]) -> None:
        """Replaces the spelling by that of these captions. A trained model is not harmed."""
        self.spelling = Spelling()
        self.add_spelling(self.words, captions)

    def add_spelling(
        self, words: Sequence[str], captions: Sequence[str], names: Sequence[str] = ()
    ) -> None:
        """Learns how some words are written, from captions or else from `names` as typed."""
        usual = usual_forms(words, captions, names).items()
        forms = {form for word, form in usual if form != word.removeprefix(rules.CONTINUATION)}
        self.spelling = self.spelling.merged(Spelling(tuple(sorted(forms))), (), set(words))

    def usual_forms(self) -> dict[str, str]:
        """By token, how it is written inside a sentence, where that is not as the token is."""
        forms = self.spelling.forms
        encoded = self.encode(forms).to_list() if forms else []
        pairs = zip(encoded, forms, strict=True)
        return {self.tokens[ids[0]]: form for ids, form in pairs if len(ids) == 1}

    def whole_words(self) -> set[str]:
        """In lower case, to tell which language the captions were in."""
        return set(self.words)

    @property
    def words(self) -> tuple[str, ...]:
        return self.tokens[len(SPECIAL_TOKENS) :]

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, token: object) -> bool:
        return token in self.ids

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self.words)} {self.tokenizer} tokens>"

    def encode(self, captions: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        """Strings `[captions]` to int32 ids `[captions, tokens]`, without start or end."""
        texts = tf.convert_to_tensor(captions, tf.string)
        words = rules.join_names(rules.split_words(texts, self.splitting, marked=True), self.names)
        if self.tokenizer == "word":
            ids = self._table.lookup(words.values)
            unmarked = tf.strings.regex_replace(words.values, rules.CONTINUATION, "")
            ids = tf.where(ids == UNKNOWN, self._table.lookup(unmarked), ids)
            return tf.cast(words.with_values(ids), tf.int32)
        import tensorflow_text

        splitter = tensorflow_text.WordpieceTokenizer(
            self._table, max_bytes_per_word=1000, unknown_token=SPECIAL_TOKENS[UNKNOWN]
        )
        return tf.cast(splitter.tokenize(words).merge_dims(1, 2), tf.int32)

    def split(self, caption: str) -> list[str]:
        """Its lower-case words, known or not."""
        words = rules.split_words(tf.constant([caption]), self.splitting)
        return [word.decode() for word in words.values.numpy()]

    def has_part(self, word: str) -> bool:
        """Whether the word is a token, or part of a name."""
        return word in self or any(word in name.split() for name in self.names)

    def parts_of(self, word: str) -> list[tuple[int, int, int]]:
        """(begin, id, end) for each token that can write those letters of a lower-case word."""
        if self.tokenizer == "word":
            parts = [(0, word, len(word)), (0, rules.CONTINUATION + word, len(word))]
        else:
            spans = itertools.combinations(range(len(word) + 1), 2)
            parts = [(a, rules.CONTINUATION * (a > 0) + word[a:b], b) for a, b in spans]
        return [(begin, self.ids[token], end) for begin, token, end in parts if token in self]

    def spans(self, text: str) -> list[Span]:
        words = self.split(text)
        offsets = list(itertools.accumulate(map(len, words), initial=0))
        return self._in_names(words) + [
            (offset + begin, token, offset + end if offset + end < offsets[-1] else -1)
            for word, offset in zip(words, offsets, strict=False)
            for begin, token, end in self.parts_of(word)
        ]

    def _in_names(self, words: Sequence[str]) -> list[Span]:
        phrase = f" {' '.join(words)} "
        return [(0, self.ids[name], -1) for name in self.names if phrase in f" {name} "]

    def get_config(self) -> dict[str, Any]:
        return {
            "words": list(self.words),
            "tokenizer": self.tokenizer,
            "max_length": self.max_length,
            "splitting": self.splitting,
            "spelling": self.spelling.get_config(),
        }

    def set_appendix(self, words: Sequence[str]) -> None:
        """Gives the ids after `tokens` to words that are put into captions, and never read."""
        self.appendix = words
        for cached in ("pieces", "token_bytes"):
            vars(self).pop(cached, None)

    @functools.cached_property
    def token_bytes(self) -> list[bytes]:
        return [piece.encode() for piece in self.pieces]

    @functools.cached_property
    def pieces(self) -> list[str]:
        """By id, the text that joins into a caption."""
        own = [rules.written_form(word) for word in self.words]
        return [""] * len(SPECIAL_TOKENS) + own + [f" {word.lower()}" for word in self.appendix]

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @functools.cached_property
    def names(self) -> list[str]:
        """The tokens of several words, which `learn` adds."""
        return [token for token in self.words if " " in token.strip()]

    @functools.cached_property
    def continuations(self) -> list[int]:
        """The ids of the word pieces that carry on a word."""
        pieces = self.ids.items() if self.tokenizer == "wordpiece" else ()
        return [index for token, index in pieces if token.startswith(rules.CONTINUATION)]

    @functools.cached_property
    def plain_words(self) -> list[str]:
        nameless = {*range(len(SPECIAL_TOKENS)), *self.continuations}
        return ["" if index in nameless else token for index, token in enumerate(self.tokens)]

    @functools.cached_property
    def caseless(self) -> list[int]:
        return list(range(len(self)))

    @functools.cached_property
    def _table(self) -> tf.lookup.StaticHashTable:
        with tf.init_scope():
            entries = tf.lookup.KeyValueTensorInitializer(
                list(self.tokens), tf.range(len(self), dtype=tf.int64)
            )
            return tf.lookup.StaticHashTable(entries, default_value=UNKNOWN)
