"""Loosening the search's rules on repeats until they allow what the training captions do."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from keras_caption.decoding.generator import Generator
from keras_caption.decoding.settings import SearchSettings
from keras_caption.decoding.steering import contents_of
from keras_caption.text.style import Scene
from keras_caption.text.tokenizer import Tokenizer

# People repeat themselves now and then, where others describe the same photo without. A rule helps
# there. It harms if it leaves some images none of their captions, or if it forbids many.
_IMAGES_LEFT_WITHOUT = 0.005
_CAPTIONS_FORBIDDEN = 0.2
_LONGEST_RUN = 8  # A ban on longer runs stops few loops, and slows every step.
_MOST_SCENES = 5_000


def allow_repeats(generator: Generator, scenes: Sequence[Scene], keep: Collection[str]) -> None:
    """Changes the generator's defaults, except the settings named in `keep`."""
    tokenizer = generator.vocabulary
    rules = rules_allowing(scenes, tokenizer, generator.defaults)
    generator.defaults = generator.settings(**{k: v for k, v in rules.items() if k not in keep})
    if generator.defaults.no_repeat_ngram or not tokenizer.takes_prompt:
        generator.allow_doubling(tokenizer.doubled([text for scene in scenes for text in scene]))


def rules_allowing(
    scenes: Sequence[Scene], tokenizer: Tokenizer, settings: SearchSettings
) -> dict[str, Any]:
    """The values of `no_repeat_ngram` and `no_repeat_words`, never stricter than in `settings`."""
    some = [scene for scene in scenes[:: math.ceil(len(scenes) / _MOST_SCENES) or 1] if scene]
    if not some or not (settings.no_repeat_ngram or settings.no_repeat_words):
        return {}
    rows = tokenizer.encode([text for scene in some for text in scene]).to_list()
    captions = [[tokenizer.caseless[token] for token in row] for row in rows]
    firsts = np.cumsum([0, *map(len, some[:-1])])

    def suits(repeatable: Callable[[list[int]], list[Any]]) -> bool:
        broken = np.array([len(set(each)) < len(each) for each in map(repeatable, captions)])
        left_without = np.logical_and.reduceat(broken, firsts)
        return left_without.mean() <= _IMAGES_LEFT_WITHOUT and broken.mean() <= _CAPTIONS_FORBIDDEN

    def runs_of(length: int) -> Callable[[list[int]], list[Any]]:
        return lambda ids: list(zip(*(ids[n:] for n in range(length)), strict=False))

    rules: dict[str, Any] = {}
    if shortest := settings.no_repeat_ngram:
        lengths = range(shortest, max(shortest, _LONGEST_RUN) + 1)
        rules["no_repeat_ngram"] = next((n for n in lengths if suits(runs_of(n))), 0)
    if settings.no_repeat_words:
        contents = contents_of(tokenizer)
        rules["no_repeat_words"] = bool(
            suits(lambda ids: [contents[i] for i in ids if contents[i]])
        )
    return rules
