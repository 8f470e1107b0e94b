"""Writing a search's tokens as a sentence, with integer ops that Python and every export run."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import numpy as np
import regex
import tensorflow as tf

from keras_caption.decoding.steering import Phrase
from keras_caption.layers.shapes import shape_of
from keras_caption.text.spelling import USUAL_STOPS, Spelling, script_of
from keras_caption.text.splitting import CONTINUATION
from keras_caption.text.tokens import END, UNKNOWN
from keras_caption.text.vocabulary import Vocabulary

_LONGEST_FORM = 12  # tokens
_CAPTIONS_AT_ONCE = 128
_TURKISH_SHARE = 0.05  # of words that have a dotless i
_LETTER = regex.compile(r"[\p{L}\p{N}]")


class Speller:
    """Gives each token one of `pieces`, which join into the sentence.

    `pieces` holds the vocabulary's own, then those of each form from the shortest to the longest,
    then all these again as they begin a sentence, and last each script's full stop.
    """

    def __init__(self, vocabulary: Vocabulary, spelling: Spelling):
        self._vocabulary = vocabulary
        dotless = sum("ı" in word for word in vocabulary.words)
        self._is_turkish = dotless > _TURKISH_SHARE * len(vocabulary.words)
        inside = [*vocabulary.pieces[: len(vocabulary)], *(f" {w}" for w in vocabulary.appendix)]
        openings = [self._capitalised(piece.lstrip()) for piece in inside]
        forms = dict(self._encoded([*spelling.guesses.values(), *spelling.forms]))
        self._first_pieces: dict[int, dict[Phrase, int]] = collections.defaultdict(dict)
        for ids in sorted(forms, key=len):
            self._first_pieces[len(ids)][ids] = len(inside)
            inside += self._cut(forms[ids], ids)
            openings += self._cut(self._capitalised(forms[ids]), ids)
        self._count = len(inside)
        self.pieces = inside + openings + list({**USUAL_STOPS, **spelling.stops}.values())
        self._lacks_stop = np.array([not piece.endswith(".") for piece in inside], np.int32)
        self._scripts = np.array(list(map(script_of, vocabulary.pieces)), np.int32)
        self._whole = np.int32(~np.isin(np.arange(len(self._scripts)), vocabulary.continuations))

    def piece_ids(self, tokens: tf.Tensor) -> tf.Tensor:
        """Captions `[..., time]`, with their `END`, to indices into `pieces` of the same shape."""
        length = tokens.shape[-1]
        rows = ids = tf.reshape(tokens, [-1, length])
        for size, forms in self._first_pieces.items():
            if size < length:
                ids = tf.maximum(ids, self._matches(rows, size, forms))
        before = tf.pad(ids[:, :-1], [[0, 0], [1, 0]])
        script = tf.reduce_max(tf.gather(self._scripts, rows), axis=1, keepdims=True)
        stop = (2 * self._count + script) * tf.gather(self._lacks_stop, before)
        ids += np.int32(self._count * (np.arange(length) == 0))
        return tf.reshape(tf.where(rows == END, stop, ids), shape_of(tokens))

    def sentences(self, tokens: np.ndarray) -> list[str]:
        """Of `[captions, time]`."""
        parts = np.array_split(tokens, 1 + len(tokens) // _CAPTIONS_AT_ONCE)
        rows = np.concatenate([self.piece_ids(tf.constant(part, tf.int32)) for part in parts])
        return ["".join(self.pieces[index] for index in row).strip() for row in rows]

    def _matches(self, rows: tf.Tensor, size: int, forms: dict[Phrase, int]) -> tf.Tensor:
        """`[rows, time]`: the piece of a form of `size` tokens that covers the place, or 0."""
        time, offsets = np.arange(rows.shape[1], dtype=np.int32), np.arange(size, dtype=np.int32)
        padded = tf.pad(rows, [[0, 0], [0, size]])
        windows = tf.gather(padded, time[:, None] + offsets, axis=1)[:, :, None]
        differing = tf.reduce_max(
            tf.cast(windows != np.array([*forms], np.int32), tf.int32), axis=-1
        )
        begins = tf.reduce_max((1 - differing) * np.array([*forms.values()], np.int32), axis=-1)
        begins *= tf.gather(self._whole, padded[:, size:])  # "Tom" does not begin "tom ##ato".
        earlier = tf.pad(begins, [[0, 0], [size, 0]])
        covering = tf.gather(earlier, time[:, None] + size - offsets, axis=1)
        return tf.reduce_max(covering + offsets * tf.minimum(covering, 1), axis=-1)

    def _encoded(self, forms: list[str]) -> Iterator[tuple[Phrase, str]]:
        """Those that the model can write, by their ids."""
        vocabulary, leads = self._vocabulary, [""] if forms else []
        if forms and vocabulary.tokenizer == "word" and CONTINUATION in "".join(vocabulary.words):
            leads.append("中")  # After a Chinese character, a word is another token.
        for lead in leads:
            encoded = vocabulary.encode([lead + form for form in forms])[:, len(lead) :]
            for ids, form in zip(encoded.to_list(), forms, strict=True):
                if 0 < len(ids) <= _LONGEST_FORM and UNKNOWN not in ids:
                    yield tuple(ids), form

    def _cut(self, form: str, ids: Phrase) -> list[str]:
        """A piece for each token: as many letters as it has, and the marks that follow them."""
        plain, pieces = [self._vocabulary.pieces[token] for token in ids], []
        rest = " " * plain[0].startswith(" ") + form
        for piece in plain[:-1]:
            letters = rf"(?:[^\p{{L}}\p{{N}}]*[\p{{L}}\p{{N}}]){{,{len(_LETTER.findall(piece))}}}"
            _, taken, rest = regex.split(rf"^({letters}[^\p{{L}}\p{{N}}\s'’]*)", rest, maxsplit=1)
            pieces.append(taken)
        return [*pieces, rest]

    def _capitalised(self, form: str) -> str:
        word = form.partition(" ")[0]
        if word != word.lower():  # "iPhone" stays as it is.
            return form
        return ("İ" if self._is_turkish and form[:1] == "i" else form[:1].title()) + form[1:]
