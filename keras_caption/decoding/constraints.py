"""Required words, as an automaton that the beam search walks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from keras_caption.errors import CaptionError
from keras_caption.tokens import PAD

Phrase = tuple[int, ...]

MAX_STATES = 32


def automaton(phrases: Sequence[Phrase], size: int) -> np.ndarray:
    """`[states, size]`: the state after each token. It starts in the first, accepts in the last.

    A state holds how many tokens of each phrase have been matched.
    """
    if math.prod(len(phrase) + 1 for phrase in phrases) > MAX_STATES:
        raise CaptionError(
            "Too many words to include: the search takes five single words, or fewer long ones."
        )
    states = list(itertools.product(*(range(len(phrase) + 1) for phrase in phrases)))
    table = np.empty((len(states), size), np.int32)
    for row, state in zip(table, states, strict=True):
        # PAD is in no phrase, so it stands for all the other tokens that are in none.
        for token in [PAD, *set(itertools.chain(*phrases))]:
            after = tuple(_advance(*pair, token) for pair in zip(phrases, state, strict=True))
            row[slice(None) if token == PAD else token] = states.index(after)
    return table


def _advance(phrase: Phrase, matched: int, token: int) -> int:
    if matched == len(phrase):
        return matched
    seen = (*phrase[:matched], token)
    return next(n for n in range(len(seen), -1, -1) if seen[len(seen) - n :] == phrase[:n])
