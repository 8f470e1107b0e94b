"""Learning things from their names alone, through the encoder's text tower."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from keras_caption.decoding.generator import Generator
from keras_caption.encoders.text import TextEncoder
from keras_caption.layers.detectors import directions
from keras_caption.layers.features import Features
from keras_caption.layers.lexicon import LEARNED, Kind
from keras_caption.new_words.grammar import Grammar, average_photo, next_words
from keras_caption.tokens import END

# Chosen on the everyday data's unknown things.
_PROMPT = "a photo of a {}"
_RARITY = 0.6  # how much a guess counts for being unusual on other photos
_OWN_GUESSES, _LIKE_A_GUESS, _LIKE_ANY = 3, 0.25, 0.45  # the last two are cosines
_MOST_NEIGHBOURS = 5

# The tower is slow, so it reads only the model's best guesses, and common words to compare with.
_GUESSES_PER_NAME, _MOST_GUESSES, _COMMON_WORDS = 12, 150, 24


def embed_names(text: TextEncoder, names: Sequence[str]) -> np.ndarray:
    """Unit vectors `[names, channels]`."""
    return _unit(text.tower([_PROMPT.format(name) for name in names]))


def nearest_words(
    teacher: Generator, grammar: Grammar, text: TextEncoder, embeddings: np.ndarray
) -> list[list[int]]:
    """For each name, the ids of the known nouns that a caption may use for its thing, best first.

    The model guesses at what the photo of such a text shows, and the tower judges the guesses.
    """
    guesses, common = _guesses(teacher, grammar, text, embeddings)
    count = min(_MOST_GUESSES, _GUESSES_PER_NAME * len(embeddings))
    in_turns = list(dict.fromkeys(guesses[:, :count].T.ravel().tolist()))[:count]
    pool = np.array(list(dict.fromkeys([*common, *in_turns])))
    known = embed_names(text, [teacher.vocabulary.tokens[word] for word in pool])
    centre = known[: len(common)].mean(axis=0)
    likenesses, nearest = _unit(embeddings - centre) @ _unit(known - centre).T, []
    for own, likeness in zip(guesses, likenesses, strict=True):
        enough = np.where(np.isin(pool, own[:_OWN_GUESSES]), _LIKE_A_GUESS, _LIKE_ANY)
        order = np.argsort(-likeness)
        alike = pool[order[(likeness >= enough)[order]]][:_MOST_NEIGHBOURS]
        nearest.append(alike.tolist() or [int(own[0])])
    return nearest


def _guesses(
    teacher: Generator, grammar: Grammar, text: TextEncoder, embeddings: np.ndarray
) -> tuple[np.ndarray, list[int]]:
    """Nouns `[names, nouns]` by how well they would open a caption, and the commonest ones."""
    decoder, kinds = teacher.decoders[0], grammar.kinds
    words = np.flatnonzero(~np.isin(kinds, (*LEARNED, Kind.CONTINUATION)))[END + 1 :]
    choices = (np.flatnonzero(kinds == Kind.SINGULAR), np.flatnonzero(kinds == Kind.NOUN), words)
    nouns = next(each for each in choices if len(each))
    summaries = text.bridge.expected(embeddings, np.zeros(len(embeddings), bool))
    rows, channels = teacher.standardize.feature_shape
    packed = np.repeat(summaries[:, None], rows, axis=1).astype(np.float32)
    # What is expected of a photo lies nearer to the average than any real one, so it is stretched.
    stretched = np.zeros_like(packed)
    stretched[:, 0] = directions(teacher.standardize(packed)) * np.sqrt(channels)
    article = np.tile(np.array(np.flatnonzero(kinds == Kind.A), np.int32), (len(packed), 1, 1))
    usual = next_words(decoder, average_photo(decoder), article[:1])[0, 0, nouns]
    own = next_words(decoder, Features.unpack(stretched), article)[:, 0, nouns]
    common = nouns[np.argsort(-usual)[:_COMMON_WORDS]]
    return nouns[np.argsort(_RARITY * usual - own, axis=1)], common.tolist()


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)
