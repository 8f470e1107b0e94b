"""Everything that is measured of one model's captions of a set of photos."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_caption.metrics.fluency import fluency_tallies
from keras_caption.metrics.meteor import meteor_score
from keras_caption.metrics.synonyms import PERSON, Synonyms, default_synonyms
from keras_caption.metrics.tallies import Tally, ratio, standard_tallies
from keras_caption.metrics.tokenizer import tokenize_aligned
from keras_caption.metrics.training_record import TrainingRecord
from keras_caption.metrics.words import word_tallies

_INVENTED_WORDS_LISTED = 10


class Review:
    """The standard scores of captions, and the faults that readers see and those scores miss.

    Args:
        words: The words of one concept, for `precision`, `recall` and `f_score`.
        synonyms: The things whose invention is counted.
        trained_on: What the model trained on, for the share of copied captions.

    Attributes:
        tallies: Each figure that can be worked out for these captions, image by image.
        invented: For each image, the words that name something which no reference has.
    """

    def __init__(
        self,
        captions: Sequence[str],
        references: Sequence[Sequence[str]],
        *,
        words: Sequence[str] = (),
        synonyms: Synonyms | None = None,
        trained_on: TrainingRecord | None = None,
        meteor: bool = False,
    ):
        self.captions = captions
        tokens, groups = tokenize_aligned(captions, references)
        self.invented, inventions = _inventions(
            captions, references, synonyms or default_synonyms()
        )
        self.tallies = {
            **standard_tallies(tokens, groups),
            **fluency_tallies(tokens, groups),
            **inventions,
            **(word_tallies(captions, references, words) if words else {}),
        }
        if trained_on is not None:
            self.tallies["copied_share"] = ratio(trained_on.has_captions(captions))
        self._meteor = meteor_score(tokens, groups) if meteor else None

    @property
    def image_scores(self) -> np.ndarray:
        """Each image's CIDEr."""
        return self.tallies["cider"].counts[:, 0]

    def scores(self) -> dict[str, Any]:
        """Every figure, which is None where it cannot be known, and `invented_words`."""
        scores: dict[str, Any] = {key: tally.value() for key, tally in self.tallies.items()}
        for key in ("invented_share", "invented_person_share", "copied_share"):
            scores.setdefault(key, None)
        counts = Counter(word for words in self.invented for word in words)
        commonest = dict(counts.most_common(_INVENTED_WORDS_LISTED))
        return {**scores, "meteor": self._meteor, "invented_words": commonest}


def _inventions(
    captions: Sequence[str], references: Sequence[Sequence[str]], synonyms: Synonyms
) -> tuple[list[list[str]], dict[str, Tally]]:
    shown = [synonyms.shown(group) for group in references]
    said = [synonyms.mentions(caption) for caption in captions]
    invented = [
        list(dict.fromkeys(mention.words for mention in mentions if mention.things - things))
        for mentions, things in zip(said, shown, strict=True)
    ]
    if not any(shown) and not any(said):  # Another language or field: 0% would claim too much.
        return invented, {}
    tallies = {"invented_share": ratio([bool(words) for words in invented])}
    nobody = np.array([PERSON not in things for things in shown])
    if synonyms.has_people and nobody.any():
        somebody = [any(PERSON in mention.things for mention in mentions) for mentions in said]
        tallies["invented_person_share"] = ratio(nobody & somebody, nobody)
    return invented, tallies
