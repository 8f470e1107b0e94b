"""From a stored config to its tokenizer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from keras_caption.errors import CaptionError
from keras_caption.text.tokenizer import Tokenizer
from keras_caption.text.vocabulary import Vocabulary
from keras_caption.text.written import WrittenVocabulary

_KINDS: dict[str, type[Tokenizer]] = {kind.kind: kind for kind in (Vocabulary, WrittenVocabulary)}


def tokenizer_of(config: Mapping[str, Any]) -> Tokenizer:
    """A config without a `kind` is that of a lower-case `Vocabulary`."""
    arguments = dict(config)
    kind = arguments.pop("kind", Vocabulary.kind)
    if kind not in _KINDS:
        raise CaptionError(f"The model's tokenizer, {kind!r}, is unknown. Upgrade keras-caption.")
    return _KINDS[kind](**arguments)
