"""Teaching a trained model words from a few photos, with every old weight fixed."""

from __future__ import annotations

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import tensorflow as tf

from keras_caption.data.prepared import PreparedData, require_prepared
from keras_caption.data.tokenizer import count_words, words_of
from keras_caption.encoders.encoder import float32_policy
from keras_caption.errors import CaptionError
from keras_caption.layers.detectors import directions
from keras_caption.tokens import END, MAX_CAPTION_TOKENS
from keras_caption.training.word_detectors import fit_detectors
from keras_caption.training.word_rows import fit_rows

if TYPE_CHECKING:
    from keras_caption.models.captioner import Captioner

Model = TypeVar("Model", bound="Captioner")

MAX_PHOTOS = 2_000
MAX_WORDS = 200

_PHOTOS_AT_ONCE = 10
_LANES = 8

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lesson:
    features: np.ndarray  # [photos, 1 + locations, channels]
    captions: Sequence[Sequence[str]]


def learn_words(model: Model, data: PreparedData, words: Sequence[str]) -> Model:
    require_prepared(data)
    if not model.decoders[0].words.tied:
        raise CaptionError(
            "This model's output layer is not tied to its embedding, so it cannot learn single "
            "words. Fine-tune it with `train --from`, or train one without --untied-output."
        )
    photos = sum(data.splits.values())
    if photos > MAX_PHOTOS:
        raise CaptionError(
            f"learn takes at most {MAX_PHOTOS} photos, but the data has {photos}. Give the photos "
            "of the new thing alone, or fine-tune on all of them with `train --from`."
        )
    captions = [entry.captions for split in data.splits for entry in data._entries(split)]
    tokens = tokens_to_learn(model, words, [text for texts in captions for text in texts])
    if known := [token for token in tokens if token in model.vocabulary]:
        logger.warning(
            "The model already knows %s. Learned anew, a word is said only of photos like these; "
            "leave it out to keep it as it is.",
            ", ".join(map(repr, known)),
        )
    batches = [b for split in data.splits for b in data._features(split, model._encoder, 256)]
    return teach(model, Lesson(np.concatenate(batches), captions), tokens)


def propose_words(model: Captioner, data: PreparedData) -> list[tuple[str, int]]:
    """The data's frequent words that the model lacks, with their counts."""
    counts = count_words([text for split in data.splits for text in data.captions(split)])
    unknown = [(word, n) for word, n in counts.most_common() if word not in model.vocabulary]
    return [(word, n) for word, n in unknown if n >= max(2, unknown[0][1] / 10)][:10]


def tokens_to_learn(model: Captioner, words: Sequence[str], captions: Sequence[str]) -> list[str]:
    """Of a phrase, or of a Chinese word, only the parts that the model lacks, if there are any."""
    if not 1 <= len(words) <= MAX_WORDS:
        raise CaptionError(f"Name 1 to {MAX_WORDS} words to learn, not {len(words)}.")
    counts = count_words(captions)
    tokens = []
    for text in words:
        parts = words_of(text)
        if not parts or not all(counts[part] for part in parts):
            raise CaptionError(
                f"{text!r} is in none of the {len(captions)} captions, so there is nothing to "
                "learn it from. Check its spelling, add captions that use it, or leave it out."
            )
        tokens += [part for part in parts if part not in model.vocabulary] or parts
    return list(dict.fromkeys(tokens))


def teach(
    model: Model,
    lesson: Lesson,
    tokens: Sequence[str],
    *,
    fix_baseline: bool = True,
    detect: bool = True,
) -> Model:
    """The switches are for `pipelines/novel_concepts.py`, which measures what each part does."""
    with float32_policy():
        student = model._copy(tokens, detected=detect)
    if not student._is_trained():
        raise CaptionError("The model has not been trained. Fit it before teaching it new words.")
    ids = np.array([student.vocabulary._ids[token] for token in tokens], np.int32)
    batches = _batches(student, lesson)
    photos = directions(student.standardize(lesson.features)).numpy()
    mentions = np.array(
        [np.isin(ids, student.vocabulary.encode(list(texts)).values) for texts in lesson.captions]
    )
    for decoder in student.decoders:
        fit_rows(decoder, batches, ids, len(model.vocabulary), fix_baseline)
        if detect:
            slots = [decoder.sizes.detected.index(each) for each in ids]
            fit_detectors(decoder.detectors, slots, photos, mentions)
    learned = [*model.metadata.get("learned_words", []), *tokens]
    student.metadata["learned_words"] = list(dict.fromkeys(learned))
    student.metadata.pop("scores", None)
    return student


def _batches(model: Captioner, lesson: Lesson) -> list[tuple[tf.Tensor, np.ndarray]]:
    """Standardised features and tokens `[rows, lanes, time]`."""
    flat = model.vocabulary.encode([text for texts in lesson.captions for text in texts]).to_list()
    remaining = (ids and [*ids[:MAX_CAPTION_TOKENS], END] for ids in flat)
    rows = []
    for photo, texts in enumerate(lesson.captions):
        own = [next(remaining) for _ in texts]
        rows += [(photo, own[start : start + _LANES]) for start in range(0, len(own), _LANES)]
    random.Random(0).shuffle(rows)
    lanes = max(len(own) for _, own in rows)
    batches = []
    for start in range(0, len(rows), _PHOTOS_AT_ONCE):
        photos, captions = zip(*rows[start : start + _PHOTOS_AT_ONCE], strict=True)
        length = max(1, *(len(ids) for own in captions for ids in own))
        tokens = np.zeros((len(photos), lanes, length), np.int32)
        for row, own in zip(tokens, captions, strict=True):
            for lane, ids in zip(row, own, strict=False):
                lane[: len(ids)] = ids
        batches.append((model.standardize(lesson.features[list(photos)]), tokens))
    return batches
