"""Whether one model's captions are better than another's, in figures and in words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from keras_caption.metrics.intervals import interval
from keras_caption.metrics.limits import FEWEST_IMAGES_TO_JUDGE_BY
from keras_caption.metrics.review import Review

# What a rise of each figure means to a reader.
_FAULTS = {
    "invented_share": "names things that no reference has",
    "invented_person_share": "invents people",
    "doubled_share": "doubles a word",
    "restated_share": "names a thing twice",
    "repeated_share": "repeats a phrase",
    "unfinished_share": "stops mid-phrase",
    "copied_share": "copies a training caption",
}


def compare(
    review: Review, other: Review, names: tuple[str, str], trained_on: int = 0
) -> dict[str, Any]:
    """The other model's `scores`, each figure's `differences` from them, and a `verdict`.

    Args:
        names: What to call the model and the other.
        trained_on: How many of the photos either of them trained on.
    """
    images, scores, others = len(review.captions), review.scores(), other.scores()
    differences = {}
    for key, value in scores.items():
        if not (isinstance(value, float) and isinstance(others[key], float)):
            continue
        span = None  # METEOR's program gives no counts to resample.
        if key in review.tallies and images >= FEWEST_IMAGES_TO_JUDGE_BY:
            span = list(interval(review.tallies[key], other.tallies[key]))
        clear = span is not None and (span[0] > 0 or span[1] < 0)
        differences[key] = {"difference": value - others[key], "interval": span, "clear": clear}
    if list(review.captions) == list(other.captions):
        sentences = [f"{names[0]} and {names[1]} write the same captions for these photos."]
    elif images < FEWEST_IMAGES_TO_JUDGE_BY:
        sentences = [
            f"{names[0]} cannot be judged against {names[1]}, because the photos are too few: "
            f"{images}, where it takes at least {FEWEST_IMAGES_TO_JUDGE_BY}."
        ]
    else:
        faults = _worse_faults(differences, scores, others)
        sentences = [_on_cider(differences["cider"], names, images, bool(faults or trained_on))]
        if faults:
            sentences.append(f"Read its captions: it more often {_listed(faults)}.")
    if trained_on:
        sentences.append(
            f"The comparison is not fair, because a model trained on {trained_on} of the photos."
        )
    return {"scores": others, "differences": differences, "verdict": " ".join(sentences)}


def largest_changes(review: Review, other: Review) -> list[int]:
    """The images whose captions differ, by how much their CIDEr does."""
    changes = abs(review.image_scores - other.image_scores)
    differing = (i for i, caption in enumerate(review.captions) if caption != other.captions[i])
    return sorted(differing, key=lambda image: -changes[image])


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
        return found is not None and found["clear"] and sign * found["difference"] > 0

    def shares(key: str) -> str:
        return f"{scores[key]:.0%} against {others[key]:.0%}"

    faults = [f"{fault} ({shares(key)})" for key, fault in _FAULTS.items() if clearly(key, 1)]
    if others["copied_share"] is None and (scores["copied_share"] or 0) > 0.5:
        faults.append(f"{_FAULTS['copied_share']} than not ({scores['copied_share']:.0%})")
    if clearly("distinct_share", -1):
        faults.append(f"gives different photos one caption (distinct: {shares('distinct_share')})")
    return faults


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
