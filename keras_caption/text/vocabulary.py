"""The words that a model can read and write."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.text import splitting as rules
from keras_caption.text.spelling import Spelling
from keras_caption.text.tokenizer import MAX_DOUBLED_PIECES, Span, Tokenizer  # noqa: F401
from keras_caption.text.tokens import MAX_CAPTION_TOKENS, SPECIAL_TOKENS, UNKNOWN
from keras_caption.text.truecasing import learn_spelling, written_name

TOKENIZERS = ("word", "wordpiece")
DEFAULT_MAX_WORDS = 10_000


class Vocabulary(Tokenizer):
    """Tokens by id, the special ones first.

    Args:
        words: The words or word pieces, without the special tokens.
        tokenizer: `"word"` or `"wordpiece"`.
        max_length: The longest caption that a search writes by default, in tokens.
        splitting: The version of the rules that split a caption, which a stored model keeps.
        spelling: How the captions were written, for `sentence=True`. `from_captions` learns it.
    """

    kind = "lower-case"
    is_lower_case = True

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

    @classmethod
    def from_captions(
        cls,
        captions: Sequence[str],
        *,
        min_count: int | None = None,
        max_words: int = DEFAULT_MAX_WORDS,
        tokenizer: str = "word",
        splitting: int = rules.SPLITTING,
    ) -> Vocabulary:
        """The most frequent words. `min_count` is 1, 2 or 5 by default, by the data's size."""
        if min_count is None:
            min_count = 1 if len(captions) < 2_000 else 2 if len(captions) < 20_000 else 5
        if min_count < 1 or max_words < 1:
            raise CaptionError(
                f"min_count and max_words must be at least 1, but are {min_count} and {max_words}."
            )
        counts = rules.count_words(captions, marked=tokenizer == "word", splitting=splitting)
        if tokenizer == "wordpiece":
            words = _learn_pieces(counts, min_count, max_words)
        else:
            frequent = (word for word, count in counts.items() if count >= min_count)
            words = sorted(frequent, key=lambda word: (-counts[word], word))[:max_words]
        vocabulary = cls(words, tokenizer, splitting=splitting)
        lengths, _ = vocabulary.measure(captions)
        usual_longest = np.ceil(np.percentile(lengths, 99.5))
        vocabulary.max_length = int(np.clip(usual_longest, 10, MAX_CAPTION_TOKENS))
        vocabulary.learn_spelling(captions)
        return vocabulary

    def learn_spelling(self, captions: Sequence[str]) -> None:
        """Replaces the spelling by that of these captions. A trained model is not harmed."""
        whole_words = self.tokenizer == "word"
        self.spelling = learn_spelling(
            captions, lambda words: not whole_words or all(map(self.parts_of, words))
        )

    def add_spelling(
        self, words: Sequence[str], captions: Sequence[str], names: Sequence[str] = ()
    ) -> None:
        """Learns how some words are written, from captions or else from `names` as typed."""
        new = {part for word in words if " " not in word for part in self.split(word)}
        learned = learn_spelling(captions, lambda parts: not new.isdisjoint(parts), names)
        whole = (written_name(word, captions, names) for word in words if " " in word)
        learned = dataclasses.replace(learned, forms=(*learned.forms, *filter(None, whole)))
        self.spelling = self.spelling.merged(learned, (), new)

    def spelling_with(self, newer: Vocabulary) -> Spelling:
        """For a vocabulary that has the words of both."""
        return self.spelling.merged(newer.spelling, self, newer)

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
        return [token for token in self.words if " " in token]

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


def _learn_pieces(counts: Mapping[str, int], min_count: int, max_words: int) -> list[str]:
    from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

    pieces = learner.learn(
        sorted(counts.items()),
        vocab_size=max_words,
        reserved_tokens=[],
        lower_thresh=max(min_count, 2),
        upper_thresh=max([min_count + 2, *counts.values()]),
        max_token_length=200,
        max_unique_chars=max_words // 2,
        joiner=rules.CONTINUATION,
    )
    return pieces[:max_words]
