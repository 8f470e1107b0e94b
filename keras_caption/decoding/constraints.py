"""Required words, as an automaton that the beam search walks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from keras_caption.errors import CaptionError
from keras_caption.tokens import PAD

Phrase = tuple[int, ...]

MAX_STATES = 32
MAX_STATES_WITH_ENDING = 96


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


def with_ending(table: np.ndarray, ending: Phrase, not_after: Collection[int] = ()) -> np.ndarray:
    """An automaton that accepts what `table` does, but only if it stops with `ending`.

    A state pairs one of `table` with the lengths of the ending's beginnings that were just read.
    One whose rest would not satisfy `table` is dropped, so the states add up and do not multiply.

    Args:
        not_after: The tokens that the ending may not follow.
    """
    accepting, tokens = len(table) - 1, np.arange(table.shape[1])
    opens = ~np.isin(tokens, list(not_after))
    kinds = np.vstack([table, opens, np.where(np.isin(tokens, ending), tokens, -1)])
    _, examples, kind_of = np.unique(kinds, axis=1, return_index=True, return_inverse=True)

    def hopeful(state: int, lengths: list[int]) -> tuple[int, tuple[int, ...]]:
        def accepts(rest: Phrase, now: int = state) -> bool:
            return accepts(rest[1:], table[now, rest[0]]) if rest else now == accepting

        return state, tuple(length for length in lengths if accepts(ending[length:]))

    states, rows = [hopeful(0, [0])], []
    for state, lengths in states:  # The list grows as states are found.
        row = []
        for token in examples:
            longer = [n + 1 for n in lengths if ending[n : n + 1] == (token,)]
            after = hopeful(table[state, token], [0] * int(opens[token]) + longer)
            if after not in states:
                states.append(after)
            row.append(states.index(after))
        rows.append(row)
        if len(states) > MAX_STATES_WITH_ENDING:
            raise CaptionError(
                "The start is too long for a backward decoder. Shorten it, include fewer words, "
                "or choose the direction forward."
            )
    order = np.argsort([len(ending) in lengths for _, lengths in states], kind="stable")
    return np.argsort(order)[np.array(rows)[order]][:, kind_of.ravel()].astype(np.int32)


def _advance(phrase: Phrase, matched: int, token: int) -> int:
    if matched == len(phrase):
        return matched
    seen = (*phrase[:matched], token)
    return next(n for n in range(len(seen), -1, -1) if seen[len(seen) - n :] == phrase[:n])
