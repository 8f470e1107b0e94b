"""A vocabulary that gives captions back as they were written, with their capitals and signs."""

from __future__ import annotations

import collections
import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import regex
import tensorflow as tf

from keras_caption.text import splitting
from keras_caption.text.spelling import usual_forms
from keras_caption.text.splitting import CONTINUATION, CUT, written_form
from keras_caption.text.style import Style, capitalised
from keras_caption.text.tokenizer import Phrase, Span, Tokenizer
from keras_caption.text.tokens import END, SPECIAL_TOKENS, UNKNOWN
from keras_caption.text.vocabulary import Relative, Vocabulary

_WORD = regex.compile(r"(?<!\S)\p{L}[\p{L}\p{M}\p{N}]*(?:-[\p{L}\p{M}\p{N}]+)*")
_SURE = 4.0  # log-odds that a short fine-tuning can still overcome
_LONGEST_WORD = 100_000  # bytes. Thai has no spaces, so its "words" are whole sentences.


class WrittenVocabulary(Vocabulary):
    """Whole words in each letter case, signs, and pieces that spell any other word.

    Tokens are named as in a lower-case `Vocabulary`, so that a preset's keep their ids: "dog" has a
    space before it, and "##," has none.

    Args:
        style: Whether most captions begin with a capital, and their full stop.
        learned: By token, how a word that `learn` added is written. It is read in any letter case.

    Attributes:
        counts: By piece of text, how many captions have that word. Only a vocabulary that was just
            counted has them: a model's file does not tell of the words that it spells.
        first_counts: Likewise, how many captions begin with it.
    """

    kind = "as-written"
    is_lower_case = False

    def __init__(
        self,
        words: Iterable[str],
        tokenizer: str = "word",
        max_length: int = 20,
        style: Sequence[Any] = (),
        learned: Mapping[str, str] | None = None,
    ):
        super().__init__(words, tokenizer, max_length)
        self.style, self.learned = Style(*style), dict(learned or {})
        self.counts: collections.Counter[str] = collections.Counter()
        self.first_counts: collections.Counter[str] = collections.Counter()

    def get_config(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "words": list(self.words),
            "tokenizer": self.tokenizer,
            "max_length": self.max_length,
            "style": list(self.style),
            "learned": dict(self.learned),
        }

    def encode(self, captions: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        import tensorflow_text  # Captioning and exported graphs do without it.

        words = self._words(tf.convert_to_tensor(captions, tf.string))
        speller = tensorflow_text.WordpieceTokenizer(
            self._table,
            suffix_indicator="",
            max_bytes_per_word=_LONGEST_WORD,
            max_chars_per_token=max(map(len, self.pieces[: len(self)])),
            unknown_token=SPECIAL_TOKENS[UNKNOWN],
            split_unknown_characters=True,
        )
        return tf.cast(speller.tokenize(words).merge_dims(1, 2), tf.int32)

    def phrase(self, text: str, opens_caption: bool = False) -> Phrase:
        text = self._in_known_forms(text, opens_caption)
        ids = super().phrase(text)
        # Among Chinese characters, a Latin word has no space before it.
        if len(ids) > 1 and not opens_caption and self._has_unspaced_words:
            for token, piece in enumerate(self.pieces[: len(self)]):
                if piece.lower() == text.lower():
                    return (token,)
        return ids

    def spans(self, text: str) -> list[Span]:
        return self._in_names(self.split(text)) + Tokenizer.spans(self, text)

    def restyled(self, caption: str) -> str:
        text = self._in_known_forms(caption, opens_caption=True)
        return text + self.style.stop if text[-1:].isalnum() else text

    def has_part(self, word: str) -> bool:
        return bool(self.forms_of(word)) or super().has_part(word)

    def with_words(self, words: Iterable[str]) -> WrittenVocabulary:
        words = list(words)
        learned = {**{word: written_form(word).strip() for word in words}, **self.learned}
        all_words = [*self.words, *words]
        return WrittenVocabulary(all_words, self.tokenizer, self.max_length, self.style, learned)

    def add_spelling(
        self, words: Sequence[str], captions: Sequence[str], names: Sequence[str] = ()
    ) -> None:
        self.learned.update(usual_forms([w for w in words if w in self.learned], captions, names))
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), functools.cached_property):
                delattr(self, name)

    def learn_spelling(self, captions: Sequence[str]) -> None:
        """There is nothing to learn: the tokens hold their spelling."""

    def after(self, older: Vocabulary) -> WrittenVocabulary:
        """An older word takes its usual capitals, as "London" does, unless these captions differ.

        A word that is too rare for a token here gets one if the older model knows it in any case.
        """
        used = {piece.strip() for piece in [*self.counts, *self.pieces]}
        used_in_any_case = {word.lower() for word in used}
        usual = older.usual_forms() if self.style.capital or not older.is_lower_case else {}
        words, learned = [], {}
        for token in older.words:
            form = usual.get(token, token)
            was_learned = isinstance(older, WrittenVocabulary) and token in older.learned
            stays_learned = token in self.learned or (was_learned and token not in used_in_any_case)
            if stays_learned or token in older.names:
                learned[token] = usual.get(token) or written_form(token).strip()
            elif token not in used and form.lower() == token and form not in older:
                token = form
            words.append(token)
        rare = (piece for piece in self.counts if piece[0] == " " and older.forms_of(piece[1:]))
        words += [*self.words, *map(token_of, sorted(rare))]
        joined = WrittenVocabulary(
            words, older.tokenizer, older.max_length, self.style, {**learned, **self.learned}
        )
        joined.counts, joined.first_counts = self.counts, self.first_counts
        return joined

    def relatives(self, older: Vocabulary) -> dict[int, Relative]:
        """A word starts as its other letter case, and the full stop as the end of the caption."""

        def later_uses(piece: str) -> int:
            return max(0, self.counts[piece] - self.first_counts[piece])

        found = {}
        for index in range(len(older), len(self)):
            piece = self.pieces[index]
            is_word = piece[0] == " " or (len(piece) > 1 and piece in self.counts)
            if piece == self.style.stop:
                found[index] = Relative(END)
            elif is_word and (known := older.forms_of(piece.strip())):
                odds = (later_uses(piece) + 0.1) / (later_uses(self.pieces[known[0]]) + 1)
                later = min(max(math.log(odds), -_SURE), 0.0)
                opens = self.style.capital and self.first_counts[piece] and piece.istitle()
                found[index] = Relative(known[0], _SURE / 2 if opens else later, later)
        return found

    def usual_forms(self) -> dict[str, str]:
        return self.learned

    def whole_words(self) -> set[str]:
        words = (
            (piece.strip().lower() for piece in self.counts) if self.counts else self.plain_words
        )
        return {word for word in words if word[:1].isalpha()}

    def openings(self) -> dict[int, int]:
        """For each id that a stage may put first in a caption, the id that has its capital."""
        first = len(self) + len(self.appendix)
        return {index: first + n for n, index in enumerate(self._uncapitalised())}

    @functools.cached_property
    def pieces(self) -> list[str]:
        """The tokens, the appendix, and then the `openings`."""
        pieces = self._pieces()
        return pieces + [f" {capitalised(pieces[i].strip())}" for i in self._uncapitalised()]

    # These three go by the tokens' text, as for any tokenizer, and not by the lower-case rules.

    @functools.cached_property
    def continuations(self) -> list[int]:
        return super(Vocabulary, self).continuations

    @functools.cached_property
    def plain_words(self) -> list[str]:
        return super(Vocabulary, self).plain_words

    @functools.cached_property
    def caseless(self) -> list[int]:
        return super(Vocabulary, self).caseless

    def _pieces(self) -> list[str]:
        own = [_piece_of(self.learned.get(token), token) for token in self.words]
        return [""] * len(SPECIAL_TOKENS) + own + [f" {word}" for word in self.appendix]

    def _uncapitalised(self) -> list[int]:
        if not (self.style.capital and (self.learned or self.appendix)):
            return []
        own = [self.ids[token] for token in [*self.learned, "a", "an"] if token in self]
        return [*own, *range(len(self), len(self) + len(self.appendix))]

    def _words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Each learned word is replaced by its own token's text, however it was written."""
        cut = splitting.cut_as_written(texts)
        for name in sorted(filter(self.learned.__contains__, self.names), key=len, reverse=True):
            parts = (part.removeprefix(CONTINUATION) for part in name.split())
            between = rf"{CUT}(?:{CUT} ?[^\pL\pN{CUT}]{CUT}){{0,2}}{CUT} ?"
            pattern = between.join(map(re.escape, parts)).replace("'", "['’]")
            piece = self.pieces[self.ids[name]].replace("\\", r"\\")
            cut = tf.strings.regex_replace(cut, f"(?i){CUT} ?{pattern}{CUT}", CUT + piece + CUT)
        words = splitting.words_between_cuts(cut)
        if not self.learned:
            return words
        plain = tf.strings.strip(tf.strings.lower(words.values, encoding="utf-8"))
        own = self._learned_pieces.lookup(tf.strings.regex_replace(plain, "’", "'"))
        return words.with_values(tf.where(own == "", words.values, own))

    def _in_known_forms(self, text: str, opens_caption: bool) -> str:
        """Each word in a letter case that is one token, if it has such a case."""

        def known(match: regex.Match[str]) -> str:
            forms = [self.pieces[index].strip() for index in self.forms_of(match[0])]
            wanted = [match[0], match[0].lower()]
            if opens_caption and self.style.capital and not match.start():
                wanted.insert(0, capitalised(match[0]))
            return next((form for form in [*wanted, *forms] if form in forms), match[0])

        return _WORD.sub(known, text.strip())

    @functools.cached_property
    def _has_unspaced_words(self) -> bool:
        return any(written_form(word) == word for word in self.words if word.isalpha())

    @functools.cached_property
    def _table(self) -> tf.lookup.StaticHashTable:
        """Of two tokens with the same text, a learned one wins."""
        order = [*range(len(SPECIAL_TOKENS), len(self)), *map(self.ids.__getitem__, self.learned)]
        ids = {SPECIAL_TOKENS[UNKNOWN]: UNKNOWN} | {self.pieces[index]: index for index in order}
        return _table_of(ids, tf.int64, -1)

    @functools.cached_property
    def _learned_pieces(self) -> tf.lookup.StaticHashTable:
        pieces = {token: self.pieces[self.ids[token]] for token in self.learned}
        return _table_of(pieces, tf.string, "")


def token_of(piece: str) -> str:
    """The name of the token that writes a piece of text."""
    bare = piece.removeprefix(" ")
    if written_form(bare) == piece:
        return bare
    return piece if piece != bare else CONTINUATION + piece


def _piece_of(learned: str | None, token: str) -> str:
    if token.startswith(" "):  # a Chinese character or "'s", which seldom has a space before it
        return token
    usual = written_form(token)
    return usual if learned is None else " " * usual.startswith(" ") + learned


def _table_of(entries: Mapping[str, Any], dtype: tf.DType, default: Any) -> Any:
    with tf.init_scope():
        values = tf.constant(list(entries.values()), dtype)
        initializer = tf.lookup.KeyValueTensorInitializer(list(entries), values)
        return tf.lookup.StaticHashTable(initializer, default_value=default)
