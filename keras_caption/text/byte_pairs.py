"""A pretrained language model's tokenizer, which keeps capitals, punctuation and digits."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.text.tokenizer import Tokenizer
from keras_caption.text.tokens import END

# A tokenizer's file writes each byte as one visible character: itself, or one from 256 on.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_AS_BYTES = dict(enumerate(_HIDDEN, 256))


class _Loaded(NamedTuple):
    splitter: Any
    ordinary: dict[str, int]
    special: dict[str, int]


class BytePairs(Tokenizer):
    """The makers' ids, except that their end token has changed places with id 3, our `END`.

    Args:
        file: Gives the path of a `tokenizer.json`. It is asked on first use, as it may download.
        size: How many rows the model's tables have.
        end: The special token that ends an answer.
    """

    kind = "byte_pairs"
    takes_prompt = True

    def __init__(self, file: Callable[[], Path], size: int, end: str, max_length: int):
        self._file, self._size, self._end, self.max_length = file, size, end, max_length
        self._appendix: Sequence[str] = ()

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<BytePairs of {len(self)} tokens>"

    def ids_of(self, text: str) -> list[int]:
        """Text that spells a special token, such as `<image>`, stays text."""
        return list(self._loaded.splitter.encode(text, add_special_tokens=False).ids)

    def has_part(self, word: str) -> bool:
        """It can write any word, so `learn` finds none to propose."""
        return True

    def special_id(self, token: str) -> int:
        return int(self.makers_ids[self._loaded.special[token]])

    def encode(self, captions: tf.Tensor | Sequence[str]) -> tf.RaggedTensor:
        def split(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            stripped = (text.decode(errors="replace").strip() for text in texts)
            rows = [self.ids_of(f" {text}") if text else [] for text in stripped]
            ids = [index for row in rows for index in row]
            return np.array(ids, np.int32), np.array(list(map(len, rows)), np.int64)

        self._loaded  # noqa: B018  Now, as TensorFlow would bury the message of a failed download.
        texts = tf.convert_to_tensor(captions, tf.string)
        parts = tf.numpy_function(split, [texts], [tf.int32, tf.int64], stateful=False)
        ids, lengths = (tf.ensure_shape(part, [None]) for part in parts)
        return tf.RaggedTensor.from_row_lengths(ids, lengths, validate=False)

    @functools.cached_property
    def token_bytes(self) -> list[bytes]:  # type: ignore[override]
        written = [b""] * len(self)
        for token, index in self._loaded.ordinary.items():
            written[index] = token.translate(_AS_BYTES).encode("latin-1")
        return written + [f" {word}".encode() for word in self._appendix]

    def set_appendix(self, words: Sequence[str]) -> None:
        """Gives the ids after the language model's to words that it never reads or writes."""
        self._appendix = words
        for cached in ("token_bytes", "pieces"):
            vars(self).pop(cached, None)

    @functools.cached_property
    def makers_ids(self) -> np.ndarray:
        """By our id, the row of the makers' tables; and the other way round."""
        order, end = np.arange(len(self)), self._loaded.special[self._end]
        order[[END, end]] = end, END
        return order

    def get_config(self) -> dict[str, Any]:
        """The model names the checkpoint that holds the file."""
        return {"kind": self.kind}

    @functools.cached_property
    def _loaded(self) -> _Loaded:
        import tokenizers

        path = self._file()
        try:
            stored = json.loads(path.read_bytes())
            special = {each["content"]: each["id"] for each in stored["added_tokens"]}
            ordinary = {k: v for k, v in stored["model"]["vocab"].items() if k not in special}
            splitter: Any = tokenizers.Tokenizer.from_str(
                json.dumps({**stored, "added_tokens": []})
            )
            ids = ordinary.values()
            if self._end not in special or min(ids) <= END or max(ids) >= len(self):
                raise ValueError("its ids are not laid out as SmolVLM's are")
        except Exception as error:  # The library raises bare exceptions.
            raise CaptionError(f"{path} cannot be used: {error}. Download it again.") from error
        # From version 1 on, only a compiled tokenizer encodes.
        return _Loaded(getattr(splitter, "compile", lambda: splitter)(), ordinary, special)
