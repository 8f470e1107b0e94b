"""What a model is to learn: words with a few captioned photos."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from keras_caption.data.prepared import PreparedData, require_prepared
from keras_caption.decoding.settings import is_unicode
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.text.english import plural_of, singular_of
from keras_caption.text.splitting import count_words, words_of
from keras_caption.text.vocabulary import Vocabulary

MAX_PHOTOS = 2_000
MAX_WORDS = 200
MAX_NAME_LENGTH = 100  # characters

logger = logging.getLogger(__name__)


class Lesson(NamedTuple):
    tokens: Sequence[str]  # the words to learn
    features: np.ndarray  # [photos, 1 + locations, channels]
    captions: Sequence[Sequence[str]]
    # `pipelines/novel_concepts.py` switches these two off. Without detectors, it is the paper's.
    fix_baseline: bool = True
    detect: bool = True
    photo_digests: Iterable[bytes] = ()  # for the model's record of what it trained on
    names: Sequence[str] = ()  # the words as they were typed


def read_lesson(
    data: PreparedData, names: Sequence[str], vocabulary: Vocabulary, encoder: Encoder
) -> Lesson:
    check_names(names, MAX_WORDS)
    require_prepared(data)
    photos = sum(data.splits.values())
    if photos > MAX_PHOTOS:
        raise CaptionError(
            f"learn takes at most {MAX_PHOTOS} photos, but the data has {photos}. Give the photos "
            "of the new thing alone, or fine-tune on all of them with `train --from`."
        )
    captions = [entry.captions for split in data.splits for entry in data.photos.entries(split)]
    tokens = tokens_to_learn(vocabulary, names, [text for texts in captions for text in texts])
    if known := [token for token in tokens if token in vocabulary]:
        logger.warning(
            "The model already knows %s. Learned anew, a word is said only of photos like these; "
            "leave it out to keep it as it is.",
            ", ".join(map(repr, known)),
        )
    batches = [b for split in data.splits for b in data.photos.features(split, encoder, 256)]
    digests = itertools.chain.from_iterable(map(data.photos.digests, data.splits))
    return Lesson(tokens, np.concatenate(batches), captions, photo_digests=digests, names=names)


def propose_words(vocabulary: Vocabulary, data: PreparedData) -> list[tuple[str, int]]:
    """The data's frequent words that the model lacks, with their counts."""
    counts = count_words([text for split in data.splits for text in data.captions(split)])
    unknown = [(word, n) for word, n in counts.most_common() if not vocabulary.has_part(word)]
    return [(word, n) for word, n in unknown if n >= max(2, unknown[0][1] / 10)][:10]


def token_of(name: str) -> str:
    """A name of several words is one token, with spaces in it."""
    return " ".join(words_of(name, marked=True))


def tokens_to_learn(
    vocabulary: Vocabulary, names: Sequence[str], captions: Sequence[str]
) -> list[str]:
    """Each name, and its plural or singular if the captions have it and the model does not."""
    named = list(map(token_of, names))
    others = [(plural_of(token), singular_of(token)) for token in named]
    wanted = Vocabulary([*named, *itertools.chain(*others)])
    counts = dict(zip(wanted.tokens, wanted.measure(captions)[1], strict=True))
    tokens = []
    for name, token, forms in zip(names, named, others, strict=True):
        if not counts[token]:
            used = next((f" They have {form!r}." for form in forms if counts[form]), "")
            raise CaptionError(
                f"{name!r} is in none of the {len(captions)} captions, so there is nothing to "
                f"learn it from.{used} Check its spelling, add captions that use it, or leave "
                "it out."
            )
        tokens += [token, *(form for form in forms if counts[form] and form not in vocabulary)]
    return list(dict.fromkeys(tokens))


def check_names(names: Sequence[str], most: int) -> None:
    if not 1 <= len(names) <= most:
        raise CaptionError(
            f"Name 1 to {most:,} words to learn, not {len(names)}. In Python that is "
            "learn(data, words), or learn(words=...) without photos."
        )
    for name in names:
        if isinstance(name, str) and not is_unicode(name):
            raise CaptionError(
                f"Cannot learn {name!r:.120}, which is not UTF-8 text. Set the terminal, or save "
                "the file of words, as UTF-8."
            )
        if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH or not token_of(name):
            raise CaptionError(
                f"Cannot learn {name!r:.120}. Give a word or a name of up to {MAX_NAME_LENGTH} "
                "characters, with a letter or digit in it."
            )
