"""What training, the search and the exports ask of any tokenizer."""

from __future__ import annotations

import abc
import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import regex
import tensorflow as tf

from keras_caption.text.splitting import NO_SPACES, in_chunks
from keras_caption.text.tokens import END, PAD, START, UNKNOWN

MAX_DOUBLED_PIECES = 5  # A word of more pieces is not checked for following itself.

Phrase = tuple[int, ...]
Span = tuple[int, int, int]  # a token that leads from one place in a text to another: from, id, to

IN_A_WORD = regex.compile(rf"(?![{NO_SPACES}])[\p{{L}}\p{{M}}\p{{N}}\ufffd]")
_OUTER_SIGNS = regex.compile(r"^\p{P}+(?=\p{L})|(?<=[\p{L}\p{M}])\p{P}+$")


class Tokenizer(abc.ABC):
    """Text to ids and back. A subclass gives `encode`, `token_bytes`, its length and its config.

    The first four ids are always `PAD`, `UNKNOWN`, `START` and `END` of `text.tokens`, and no text
    is encoded as one of them, except what cannot be written, which is `UNKNOWN`. A token holds the
    space before it, also at the start of a caption, where `decode` drops it.

    Attributes:
        kind: Names the class in a config, for `text.loading.tokenizer_of`.
        max_length: The longest caption that a search writes by default, in tokens.
        is_lower_case: Whether `encode` drops capitals and punctuation. Only then has the search's
            `sentence` anything to add.
        takes_prompt: Whether it is a language model's, which can be asked for something.
    """

    kind: ClassVar[str]
    is_lower_case: ClassVar[bool] = False
    takes_prompt: ClassVar[bool] = False
    max_length: int

    @abc.abstractmethod
    def __len__(self) -> int:
        """How many ids a decoder reads and writes."""

    @abc.abstractmethod
    def encode(self, captions: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        """Strings `[captions]` to int32 ids `[captions, tokens]`, without start or end.

        It runs inside tf.data, and gives no ids for an empty string.
        """

    @property
    @abc.abstractmethod
    def token_bytes(self) -> Sequence[bytes]:
        """By id, the UTF-8 that joins into a caption: half a character at times, none if special.

        Past `len(self)` come the words that a stage puts into captions, such as a bank's names.
        """

    @abc.abstractmethod
    def get_config(self) -> dict[str, Any]:
        """Plain values: `kind`, and the constructor's arguments."""

    def decode(self, ids: Iterable[int]) -> str:
        """The caption's text. Special tokens are left out."""
        token_bytes = self.token_bytes
        return b"".join(token_bytes[index] for index in ids).decode(errors="replace").strip()

    @functools.cached_property
    def pieces(self) -> list[str]:
        """`token_bytes` as text, with U+FFFD for a part of a character."""
        return [each.decode(errors="replace") for each in self.token_bytes]

    @functools.cached_property
    def continuations(self) -> list[int]:
        """The ids of the tokens that carry on a word."""
        pieces = enumerate(self.pieces[: len(self)])
        return [index for index, piece in pieces if IN_A_WORD.match(piece)]

    @functools.cached_property
    def plain_words(self) -> list[str]:
        """By id, the word in lower case and without its space; "" for a sign or a continuation."""
        words = [piece.strip().lower() for piece in self.pieces[: len(self)]]
        for index in self.continuations:
            words[index] = ""
        return [word if any(map(str.isalnum, word)) else "" for word in words]

    @functools.cached_property
    def caseless(self) -> list[int]:
        """By id, the first id that differs from it only in letter case."""
        first = {i: ids[0] for text, ids in self._by_lower_bytes.items() if text for i in ids}
        return [first.get(index, index) for index in range(len(self))]

    def forms_of(self, word: str) -> list[int]:
        """The ids that write a word whole, in any letter case: those of "a" and of "A"."""
        return self._forms.get(_folded(word), [])

    def phrase(self, text: str, opens_caption: bool = False) -> Phrase:
        """The ids of what a user typed for `start` or `include`."""
        return tuple(self.encode([text]).to_list()[0])

    def spans(self, text: str) -> list[Span]:
        """Every way to write a text in any letter case, as paths from place 0 to place -1.

        A word must begin after a space or a sign, so "man" is not found in "woman".
        """
        bare = _OUTER_SIGNS.sub("", " ".join(text.split()))
        whole = _folded(f" {bare}").encode()
        spans = [
            (begin, token, end if end < len(whole) else -1)
            for begin in range(len(whole))
            for end in range(begin + 1, len(whole) + 1)
            for token in self._by_lower_bytes.get(whole[begin:end], ())
        ]
        if not IN_A_WORD.match(bare):
            return [(0 if begin == 1 else begin, token, end) for begin, token, end in spans]
        ends = enumerate(piece[-1:] for piece in self.pieces[: len(self)])
        signs = [token for token, end in ends if end and not IN_A_WORD.match(end)]
        # A backward decoder writes `END` where a forward one has read `START`.
        return spans + [(0, token, 1) for token in (START, END, *signs)]

    def restyled(self, caption: str) -> str:
        """Another model's caption, written as this one's training captions were."""
        return caption

    def measure(self, captions: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each caption's length in tokens, and how often each id occurs."""
        lengths, counts = [], np.zeros(len(self), np.int64)
        for chunk in in_chunks(captions):
            ids = self.encode(chunk)
            lengths.append(ids.row_lengths().numpy())
            counts += np.bincount(ids.values.numpy(), minlength=len(self))
        return np.concatenate(lengths), counts

    def doubled(self, captions: Sequence[str]) -> set[int]:
        """The first tokens of the words that follow themselves in some caption."""
        found, longest = set(), MAX_DOUBLED_PIECES if self.continuations else 1
        for chunk in in_chunks(captions):
            rows = self.encode(chunk)
            ids = np.insert(rows.values.numpy(), rows.row_limits().numpy(), PAD)
            for length in range(1, min(longest, len(ids) // 2) + 1):
                runs = np.lib.stride_tricks.sliding_window_view(ids, 2 * length)
                twice = runs[(runs[:, :length] == runs[:, length:]).all(axis=1), :length]
                is_one_word = np.isin(twice[:, 1:], self.continuations).all(axis=1)
                found.update(twice[is_one_word, 0].tolist())
        return found - {PAD, UNKNOWN, *self.continuations}

    @functools.cached_property
    def _forms(self) -> dict[str, list[int]]:
        forms = collections.defaultdict(list)
        for index, word in enumerate(self.plain_words):
            if word:
                forms[_folded(word)].append(index)
        return dict(forms)

    @functools.cached_property
    def _by_lower_bytes(self) -> dict[bytes, list[int]]:
        ids = collections.defaultdict(list)
        for index, each in enumerate(self.token_bytes[: len(self)]):
            lower = _folded(each.decode(errors="surrogateescape"))
            ids[lower.encode(errors="surrogateescape")].append(index)
        return dict(ids)


def _folded(text: str) -> str:
    """The same for every letter case, also in Turkish, where I is the capital of a dotless i."""
    return text.replace("İ", "i").casefold().replace("ı", "i").replace("’", "'")
