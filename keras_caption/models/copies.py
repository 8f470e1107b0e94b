"""Copies of a model with more words: to fine-tune, or taught a lesson."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np

from keras_caption.encoders.fingerprint import weight_bytes
from keras_caption.encoders.networks import float32_policy
from keras_caption.errors import CaptionError
from keras_caption.learning import names
from keras_caption.learning.course import course_of
from keras_caption.learning.lesson import Lesson, check_names, token_of
from keras_caption.models.config import Model, built_from, config_of, load
from keras_caption.presets import NAMING_PRESET
from keras_caption.text.english import is_another_language
from keras_caption.text.vocabulary import Vocabulary
from keras_caption.training.rehearsal import Rehearsal


def copy_of(
    model: Model, words: Iterable[str] = (), detected: bool = False, **arguments: Any
) -> Model:
    """An uncompiled copy in the current dtype policy, with any new words after the old."""
    config, words = config_of(model), list(words)
    if words:
        config["vocabulary"]["words"] += words
        del config["vocabulary"]["splitting"]  # They were found by today's rules.
    if detected:
        ids = map(Vocabulary(**config["vocabulary"]).ids.get, words)
        config["detected"] = list(dict.fromkeys([*config["detected"], *ids]))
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


def taught(model: Model, lesson: Lesson) -> Model:
    course, captions = course_of(model.generator, lesson), [*itertools.chain(*lesson.captions)]
    with float32_policy():
        student = copy_of(model, course.tokens, detected=lesson.detect)
    student.vocabulary.add_spelling(course.tokens, captions, lesson.names)
    course.teach(student.generator)
    student.config.record_training(captions, lesson.photo_digests)
    return _graduated(student, lesson.tokens)


def with_names(model: Model, typed: Sequence[str]) -> Model:
    """A model without a bank borrows a preset's, whose names only compete with the learned ones."""
    check_names(typed, names.MAX_NAMES)
    try:
        text = model.encoder.text_encoder()
    except CaptionError as error:
        raise CaptionError(f"{error} Or give `learn` captioned photos of the thing.") from None
    if not (bank := model.generator.stages.names):
        preset = load(NAMING_PRESET)
        assert preset.generator.stages.names
        english = not is_another_language(model.vocabulary.words, preset.vocabulary)
        bank = dataclasses.replace(
            preset.generator.stages.names, only_learned=True, in_english=english
        )
    tokens = list(map(token_of, typed))
    with float32_policy():
        student = copy_of(model, tokens)
    student.vocabulary.add_spelling([t for t in tokens if t not in model.vocabulary], [], typed)
    student.generator.stages.use_names(names.bank_with(bank, typed, text))
    ids = [student.vocabulary.ids[token] for token in tokens]
    names.lend_rows(student.generator, len(model.vocabulary), typed, ids)
    return _graduated(student, tokens)


def _graduated(student: Model, tokens: Sequence[str]) -> Model:
    learned = [*student.metadata.get("learned_words", []), *tokens]
    student.metadata["learned_words"] = list(dict.fromkeys(learned))
    student.metadata.pop("scores", None)
    if student.rehearsal:
        student.rehearsal.catch_up(student.generator)
    return student


def extended(
    model: Model, vocabulary: Vocabulary, rehearse: bool | None, **arguments: Any
) -> Model:
    if vocabulary.tokenizer != model.vocabulary.tokenizer:
        raise CaptionError(
            f"The model's tokenizer is {model.vocabulary.tokenizer!r}, so it cannot take the "
            f"words of a {vocabulary.tokenizer!r} vocabulary."
        )
    twin = copy_of(model, vocabulary.words, **arguments)
    twin.vocabulary.splitting = vocabulary.splitting
    twin.vocabulary.spelling = model.vocabulary.spelling_with(vocabulary)
    # By this, a checkpoint tells runs from different starting models apart.
    twin.metadata["started_from"] = f"weights {weight_bytes(model.trainable_weights)[:8]}"
    longest = max(vocabulary.max_length, model.generator.defaults.max_length)
    twin.set_search_defaults(max_length=longest)
    if is_another_language(vocabulary.words, model.vocabulary):
        twin.set_search_defaults(no_repeat_words=False)
        if bank := twin.generator.stages.names:
            twin.generator.stages.use_names(
                dataclasses.replace(bank, only_learned=True, in_english=False)
            )
    if rehearse is None:  # Names keep a model right about things, without holding back its style.
        rehearse = not model.generator.stages.names_anything
    twin.rehearsal = Rehearsal.of(model.generator) if rehearse else None
    return twin


def _copy_weights(old: keras.Layer, new: keras.Layer) -> None:
    """The rows that only the new layer has keep their first values."""
    for source, target in zip(old.weights, new.weights, strict=True):
        value = np.array(target.numpy())
        value[tuple(slice(size) for size in source.shape)] = source.numpy()
        target.assign(value)
