"""What an ensemble and diverse beams gain on a validation split, as a Markdown table.

python pipelines/search_gains.py DATA --model everyday --ensemble other.keras
"""

from __future__ import annotations

import argparse
import collections
import itertools
from collections.abc import Sequence

import numpy as np

import keras_caption as kc
from keras_caption.metrics.scorecard import Scorecard
from keras_caption.models.captioning import Captioning

HEADINGS = (
    "Models",
    "Diversity",
    "CIDEr of the first",
    "Of all",
    "Of the best",
    "Words by which two differ",
    "Pairs that differ by one word",
)


def differing_words(one: str, other: str) -> int:
    """The most words that either caption has and the other lacks, in any order."""
    first, second = collections.Counter(one.split()), collections.Counter(other.split())
    return max((first - second).total(), (second - first).total())


def figures(beams: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> list[str]:
    """The best is the caption that scores highest, as if a reader had chosen it."""
    places = range(min(map(len, beams)))
    reviews = [Scorecard([beam[n] for beam in beams], references, meteor=False) for n in places]
    ciders = 100 * np.array([review.image_scores for review in reviews])
    pairs = (pair for beam in beams for pair in itertools.combinations(beam, 2))
    differences = np.array([differing_words(*pair) for pair in pairs])
    means = (ciders[0].mean(), ciders.mean(), ciders.max(axis=0).mean(), differences.mean())
    return [*(f"{mean:.1f}" for mean in means), f"{np.mean(differences < 2):.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", required=True)
    parser.add_argument("--ensemble", action="append", default=[])
    parser.add_argument("--split", default="val")
    parser.add_argument("--diversity", type=float, nargs="*", default=[0.5, 1, 2])
    parser.add_argument("--num-captions", type=int, default=3)
    arguments = parser.parse_args()
    photos, split = kc.prepare(arguments.data).photos, arguments.split
    references = [entry.captions for entry in photos.entries(split)]
    names = [arguments.model, *arguments.ensemble]
    model, *others = models = list(map(kc.load, names))
    runs = [(name, Captioning(each), 0.0) for name, each in zip(names, models, strict=True)]
    runs += [("All together", Captioning(model, others), 0.0)] if others else []
    runs += [(names[0], Captioning(model), diversity) for diversity in arguments.diversity]
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    for name, captioning, diversity in runs:
        settings = captioning.generator.settings(
            arguments.num_captions, diversity=diversity, sentence=False
        )
        beams = [
            [caption.text for caption in beam[: arguments.num_captions]]
            for features in captioning.features(photos, split)
            for beam in captioning.generator.search(features, settings)
        ]
        print(f"| {name} | {diversity:g} | {' | '.join(figures(beams, references))} |", flush=True)


if __name__ == "__main__":
    main()
