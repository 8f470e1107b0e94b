"""What a search or a sampler may be told, and the limits. Loads no TensorFlow."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

from keras_caption.errors import CaptionError
from keras_caption.tokens import MAX_CAPTION_TOKENS

MAX_BEAM_WIDTH = 100
_LOWEST_TEMPERATURE = 1e-30  # In float32, a much smaller one is 0.
DIRECTIONS = ("both", "forward", "backward")


def check_whole_number(name: str, value: int, lowest: int, highest: int) -> int:
    if not isinstance(value, numbers.Integral) or not lowest <= value <= highest:
        raise CaptionError(
            f"{name} must be a whole number from {lowest} to {highest}, but is {value!r}."
        )
    return int(value)


@dataclass(frozen=True)
class SearchSettings:
    beam_width: int = 3
    max_length: int = 20  # tokens, without the end token
    length_penalty: float = 0.7  # scores are log-probability / length ** length_penalty
    no_repeat_ngram: int = 3  # no run of this many tokens occurs twice; 0 allows any
    direction: str = "both"  # of a model that has two
    likeliest_location: bool = False  # hard attention looks at one place, not the expected one

    def __post_init__(self) -> None:
        for name, lowest, highest in (
            ("beam_width", 1, MAX_BEAM_WIDTH),
            ("max_length", 1, MAX_CAPTION_TOKENS),
            ("no_repeat_ngram", 0, MAX_CAPTION_TOKENS),
        ):
            plain = check_whole_number(name, getattr(self, name), lowest, highest)
            object.__setattr__(self, name, plain)  # numpy's integers would not go into JSON
        if not 0 <= self.length_penalty <= 5:
            raise CaptionError(f"length_penalty must be from 0 to 5, but is {self.length_penalty}.")
        if self.direction not in DIRECTIONS:
            raise CaptionError(f"direction must be one of {DIRECTIONS}, but is {self.direction!r}.")


@dataclass(frozen=True)
class SamplingSettings:
    temperature: float = 1.0
    top_k: int = 0  # 0 keeps every word
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if not _LOWEST_TEMPERATURE <= self.temperature <= 1 / _LOWEST_TEMPERATURE:
            raise CaptionError(
                f"temperature must be from {_LOWEST_TEMPERATURE:g} to {1 / _LOWEST_TEMPERATURE:g}, "
                f"but is {self.temperature}. The usual values are from 0.5 to 1.5."
            )
        if self.top_k < 0:
            raise CaptionError(f"top_k must be 0 (every word) or more, but is {self.top_k}.")
        if not 0 < self.top_p <= 1:
            raise CaptionError(f"top_p must be above 0 and at most 1, but is {self.top_p}.")
