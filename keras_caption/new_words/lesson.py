"""Teaching a trained model words from a few photos, with every old weight fixed."""

from __future__ import annotations

import itertools
import logging
import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from keras_caption.data.prepared import PreparedData, require_prepared
from keras_caption.data.tokenizer import count_words, words_of
from keras_caption.data.vocabulary import Vocabulary
from keras_caption.decoding.generator import Generator
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.layers.detectors import directions
from keras_caption.new_words.detectors import fit_detectors
from keras_caption.new_words.rows import Batches, fit_rows
from keras_caption.tokens import END, MAX_CAPTION_TOKENS

MAX_PHOTOS = 2_000
MAX_WORDS = 200

_PHOTOS_AT_ONCE = 10
_LANES = 8

logger = logging.getLogger(__name__)


class Lesson(NamedTuple):
    tokens: Sequence[str]  # the words to learn
    features: np.ndarray  # [photos, 1 + locations, channels]
    captions: Sequence[Sequence[str]]
    # These two are switched off by `pipelines/novel_concepts.py`, to measure what each does.
    fix_baseline: bool = True
    detect: bool = True
    photos: Iterable[bytes] = ()  # their files, for the model's record of what it trained on
    names: Sequence[str] = ()  # the words as they were typed, for their spelling


def read_lesson(
    data: PreparedData, words: Sequence[str], vocabulary: Vocabulary, encoder: Encoder
) -> Lesson:
    require_prepared(data)
    photos = sum(data.splits.values())
    if photos > MAX_PHOTOS:
        raise CaptionError(
            f"learn takes at most {MAX_PHOTOS} photos, but the data has {photos}. Give the photos "
            "of the new thing alone, or fine-tune on all of them with `train --from`."
        )
    captions = [entry.captions for split in data.splits for entry in data.photos.entries(split)]
    tokens = tokens_to_learn(vocabulary, words, [text for texts in captions for text in texts])
    if known := [token for token in tokens if token in vocabulary]:
        logger.warning(
            "The model already knows %s. Learned anew, a word is said only of photos like these; "
            "leave it out to keep it as it is.",
            ", ".join(map(repr, known)),
        )
    batches = [b for split in data.splits for b in data.photos.features(split, encoder, 256)]
    files = itertools.chain.from_iterable(map(data.photos.images, data.splits))
    return Lesson(tokens, np.concatenate(batches), captions, photos=files, names=words)


def propose_words(vocabulary: Vocabulary, data: PreparedData) -> list[tuple[str, int]]:
    """The data's frequent words that the model lacks, with their counts."""
    counts = count_words([text for split in data.splits for text in data.captions(split)])
    unknown = [(word, n) for word, n in counts.most_common() if word not in vocabulary]
    return [(word, n) for word, n in unknown if n >= max(2, unknown[0][1] / 10)][:10]


def tokens_to_learn(
    vocabulary: Vocabulary, words: Sequence[str], captions: Sequence[str]
) -> list[str]:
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
        tokens += [part for part in parts if part not in vocabulary] or parts
    return list(dict.fromkeys(tokens))


def teach(student: Generator, lesson: Lesson, old_size: int) -> None:
    """Fits the lesson's words in a model that has rows for them, after `old_size` old tokens."""
    vocabulary = student.vocabulary
    ids = np.array([vocabulary.ids[token] for token in lesson.tokens], np.int32)
    batches = _batches(student, lesson)
    photos = directions(student.standardize(lesson.features)).numpy()
    mentions = np.array(
        [np.isin(ids, vocabulary.encode(list(texts)).values) for texts in lesson.captions]
    )
    for decoder in student.decoders:
        fit_rows(decoder, batches, ids, old_size, lesson.fix_baseline)
        if lesson.detect:
            slots = [decoder.sizes.detected.index(each) for each in ids]
            fit_detectors(decoder.detectors, slots, photos, mentions)


def _batches(student: Generator, lesson: Lesson) -> Batches:
    flat = student.vocabulary.encode(
        [text for texts in lesson.captions for text in texts]
    ).to_list()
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
        batches.append((student.standardize(lesson.features[list(photos)]), tokens))
    return batches
