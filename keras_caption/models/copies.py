"""Copies of a model with more words."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.decoding.forced import outputs_of
from keras_caption.encoders.fingerprint import weight_bytes
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.layers.words import Words
from keras_caption.models.config import Model, built_from, config_of
from keras_caption.text.english import is_another_language
from keras_caption.text.tokens import END
from keras_caption.text.vocabulary import Relative, Vocabulary
from keras_caption.training.grid_choice import grids_to_learn_from, standardize_grid
from keras_caption.training.rehearsal import Rehearsal

_NEW_ROW_LENGTH = 1.5  # times that of a trained row


def copy_of(
    model: Model, words: Iterable[str] = (), detected: bool = False, **arguments: Any
) -> Model:
    """An uncompiled copy in the current dtype policy, with any new words after the old."""
    words = list(words)
    vocabulary = model.vocabulary.with_words(words) if words else model.vocabulary
    new = [vocabulary.ids[word] for word in words] if detected else []
    return _copy_with(model, vocabulary, new, **arguments)


def _copy_with(
    model: Model, vocabulary: Vocabulary, detected: Sequence[int] = (), **arguments: Any
) -> Model:
    config = {**config_of(model), "vocabulary": vocabulary.get_config()}
    config["detected"] = list(dict.fromkeys([*config["detected"], *detected]))
    config["arguments"].update({k: v for k, v in arguments.items() if v is not None})
    twin = built_from(type(model), config, model.encoder)
    for old, new in zip(model.decoders, twin.decoders, strict=True):
        new.words.bias.assign(np.full(new.words.size, np.mean(old.words.bias.numpy())))
        _copy_weights(old, new)
    for part in ("standardize", "memory", "learned_words"):
        _copy_weights(getattr(model, part), getattr(twin, part))
    twin.generator.stages.use_names(model.generator.stages.names)
    if len(twin.vocabulary) > len(model.vocabulary):
        twin.metadata.pop("scores", None)
    return twin


def extended(
    model: Model,
    vocabulary: Vocabulary,
    rehearse: bool | None,
    grid_size: int | None = None,
    **arguments: Any,
) -> Model:
    joined, grids = vocabulary.after(model.vocabulary), None
    if model.architecture == "transformer" and not model.encoder.grid_size:
        grids = grids_to_learn_from(model.encoder, vocabulary.counted_from, grid_size)
    elif grid_size not in (None, model.encoder.grid_size):
        raise CaptionError(
            f"Fine-tuning keeps the model's grid size, {model.encoder.grid_size}, so it cannot be "
            f"{grid_size}. Leave that option out, or train a new model."
        )
    if grids is None:
        twin = _copy_with(model, joined, **arguments)
    else:
        side = math.isqrt(grids.shape[1] - 1)
        twin = _copy_with(model, joined, grid_size=side, grid_branch=True, **arguments)
        standardize_grid(twin.standardize, grids)
    relatives = joined.relatives(model.vocabulary)
    for old, new in zip(model.decoders, twin.decoders, strict=True):
        if not joined.is_lower_case:
            _lengthen_new_rows(new.words, old.words.size)
        if relatives:
            _start_from_relatives(new.words, relatives, _opening_direction(old))
    # By this, a checkpoint tells runs from different starting models apart.
    twin.metadata["started_from"] = f"weights {weight_bytes(model.trainable_weights)[:8]}"
    longest = max(vocabulary.max_length, model.generator.defaults.max_length)
    twin.set_search_defaults(max_length=longest)
    if is_another_language(vocabulary.whole_words(), model.vocabulary.whole_words()):
        twin.set_search_defaults(no_repeat_words=False)
        if bank := twin.generator.stages.names:
            twin.generator.stages.use_names(
                dataclasses.replace(bank, only_learned=True, in_english=False)
            )
    if rehearse is None:
        # Names keep a model right about things, without holding back its style. And a new grid is
        # learned from the user's photos alone, which rehearsed examples would outnumber.
        rehearse = grids is None and not model.generator.stages.names_anything
    twin.rehearsal = Rehearsal.of(model.generator) if rehearse else None
    return twin


def _lengthen_new_rows(words: Words, known: int) -> None:
    """Beside trained rows, fresh ones are too faint to learn signs and pieces in a short run."""
    for table in [words.embedding] if words.tied else [words.embedding, words.kernel]:
        rows = table.numpy()
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        rows[known:] *= _NEW_ROW_LENGTH * lengths[:known].mean() / lengths[known:]
        table.assign(rows)


def _start_from_relatives(
    words: Words, relatives: Mapping[int, Relative], opening: np.ndarray
) -> None:
    """A token such as "Dog" begins with all that the model knows of "dog", and with its place."""
    new, (old, first, later) = list(relatives), map(np.array, zip(*relatives.values(), strict=True))
    turn = np.outer(first - later, opening)
    changes = [(words.kernel, turn), (words.bias, later - turn @ words.mean_output.numpy())]
    for table, change in changes + [(words.embedding, 0.0)] * (not words.tied):
        rows = table.numpy()
        rows[new] = rows[old] + change
        table.assign(rows)


def _opening_direction(decoder: Decoder) -> np.ndarray:
    """Added to a token's row, it raises its logit by 1 more at a caption's start than later."""
    mean, sizes = decoder.words.mean_output.numpy(), decoder.sizes
    if decoder.backward or not mean.any():
        return 0 * mean
    photos = np.random.default_rng(0).normal(size=(32, 1 + sizes.locations, sizes.channels))
    features = Features.unpack(tf.constant(photos, decoder.compute_dtype))
    outputs, _ = outputs_of(decoder, features, tf.fill([len(photos), 1, 1], END))
    apart = outputs.numpy().astype(np.float32).mean(axis=0) - mean
    return apart / (apart @ apart)


def _copy_weights(old: keras.Layer, new: keras.Layer) -> None:
    """The rows and the last weights that only the new layer has keep their first values."""
    for source, target in zip(old.weights, new.weights[: len(old.weights)], strict=True):
        value = np.array(target.numpy())
        value[tuple(slice(size) for size in source.shape)] = source.numpy()
        target.assign(value)
