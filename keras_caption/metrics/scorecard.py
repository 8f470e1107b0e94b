"""All that is measured of a model's captions, and whether they are better than another's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_caption.metrics.bootstrap import FEWEST_IMAGES_TO_JUDGE_BY, interval, ratio
from keras_caption.metrics.concepts import word_tallies
from keras_caption.metrics.fluency import fluency_tallies
from keras_caption.metrics.hallucination import Synonyms, default_synonyms, inventions
from keras_caption.metrics.meteor import meteor_score
from keras_caption.metrics.scores import standard_tallies
from keras_caption.metrics.tokenizer import tokenize_aligned
from keras_caption.metrics.training_record import TrainingRecord

_INVENTED_WORDS_LISTED = 10
_STOCK_SHARE = 0.1

# What a rise of each figure means to a reader.
FAULTS = {
    "invented_share": "names things that no reference has",
    "invented_person_share": "invents people",
    "doubled_share": "doubles a word",
    "restated_share": "names a thing twice",
    "repeated_share": "repeats a phrase",
    "unfinished_share": "stops mid-phrase",
    "copied_share": "copies a training caption",
}


class Scorecard:
    """The standard scores of captions, and the faults that readers see and those scores miss.

    Args:
        words: The words of one concept, for `precision`, `recall` and `f_score`.
        synonyms: The things whose invention is counted.
        trained_on: What the model trained on, for the share of copied captions.

    Attributes:
        tallies: Each figure that can be worked out for these captions, image by image.
        invented: For each image, the words that name something which no reference has.
        has_stock_captions: Whether many references are training captions themselves, as where
            captions follow a pattern. Copying is then no fault.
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
        self.invented, invented_shares = inventions(
            captions, references, synonyms or default_synonyms()
        )
        self.tallies = {
            **standard_tallies(tokens, groups),
            **fluency_tallies(tokens, groups),
            **invented_shares,
            **(word_tallies(captions, references, words) if words else {}),
        }
        self.has_stock_captions = False
        if trained_on is not None:
            known = trained_on.has_captions(each[0] for each in references)
            self.has_stock_captions = bool(known.mean() > _STOCK_SHARE)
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


def compare(
    card: Scorecard, other: Scorecard, names: tuple[str, str], trained_on: int = 0
) -> dict[str, Any]:
    """The other model's `scores`, each figure's `differences` from them, and a `verdict`.

    Args:
        names: What to call the model and the other.
        trained_on: How many of the photos either of them trained on.
    """
    images, scores, others = len(card.captions), card.scores(), other.scores()
    differences = {}
    for key, value in scores.items():
        if not (isinstance(value, float) and isinstance(others[key], float)):
            continue
        span = None  # METEOR's program gives no counts to resample.
        if key in card.tallies and images >= FEWEST_IMAGES_TO_JUDGE_BY:
            span = list(interval(card.tallies[key], other.tallies[key]))
        clear = span is not None and (span[0] > 0 or span[1] < 0)
        differences[key] = {"difference": value - others[key], "interval": span, "clear": clear}
    if list(card.captions) == list(other.captions):
        sentences = [f"{names[0]} and {names[1]} write the same captions for these photos."]
    elif images < FEWEST_IMAGES_TO_JUDGE_BY:
        sentences = [
            f"{names[0]} cannot be judged against {names[1]}, because the photos are too few: "
            f"{images}, where it takes at least {FEWEST_IMAGES_TO_JUDGE_BY}."
        ]
    else:
        judged = {**scores, "copied_share": None} if card.has_stock_captions else scores
        faults = _worse_faults(differences, judged, others)
        sentences = [_on_cider(differences["cider"], names, images, bool(faults or trained_on))]
        if faults:
            sentences.append(f"Read its captions: it more often {_listed(faults)}.")
    if trained_on:
        sentences.append(
            f"The comparison is not fair, because a model trained on {trained_on} of the photos."
        )
    return {"scores": others, "differences": differences, "verdict": " ".join(sentences)}


def _on_cider(cider: Mapping[str, Any], names: tuple[str, str], images: int, doubts: bool) -> str:
    gain, low, high = (100 * value for value in (cider["difference"], *cider["interval"]))
    figures = f"on {images} photos: CIDEr {gain:+.1f} (95% interval {low:+.1f} to {high:+.1f})."
    if not cider["clear"]:
        return f"{names[0]} and {names[1]} show no clear difference in score {figures}"
    # A higher score does not make a model better if it reads worse, or has seen the answers.
    higher = "scores clearly higher" if doubts else "is clearly better"
    return f"{names[0]} {higher if gain > 0 else 'is clearly worse'} than {names[1]} {figures}"


def _worse_faults(
    differences: Mapping[str, Any], scores: Mapping[str, Any], others: Mapping[str, Any]
) -> list[str]:
    def clearly(key: str, sign: int) -> bool:
        found = differences.get(key)
        if found is None or scores[key] is None:
            return False
        return found["clear"] and sign * found["difference"] > 0

    def shares(key: str) -> str:
        return f"{scores[key]:.0%} against {others[key]:.0%}"

    faults = [f"{fault} ({shares(key)})" for key, fault in FAULTS.items() if clearly(key, 1)]
    if others["copied_share"] is None and (scores["copied_share"] or 0) > 0.5:
        faults.append(f"{FAULTS['copied_share']} than not ({scores['copied_share']:.0%})")
    if clearly("distinct_share", -1):
        faults.append(f"gives different photos one caption (distinct: {shares('distinct_share')})")
    return faults


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
