"""From Flickr8k's folder to a scored model: the recipes of the presets.

python pipelines/flickr8k.py FLICKR8K --out runs [--preset flickr8k-large]

It writes runs/PRESET.keras. The same command carries on after an interruption.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from commands import keras_caption

import keras_caption as kc
from keras_caption.metrics.formatting import format_scores


class Recipe(NamedTuple):
    run: str
    cross_entropy: str
    self_critical: str
    search: dict[str, Any]  # chosen on the dev split


RECIPES = {
    "flickr8k-small": Recipe(
        "soft", "--epochs 8", "--epochs 1", {"no_repeat_ngram": 2, "length_penalty": 1.1}
    ),
    "flickr8k-large": Recipe(
        "large",
        "--encoder siglip-base --architecture transformer --bidirectional --epochs 12 "
        "--batch-size 16 --learning-rate 0.0015 --weight-decay 0.3 --label-smoothing 0.15 "
        "--dropout 0.35",
        "--epochs 2",
        {"no_repeat_ngram": 2, "length_penalty": 0.7},
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="Flickr8k's folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--preset", choices=RECIPES, default="flickr8k-small")
    arguments = parser.parse_args()
    data, recipe = kc.prepare(arguments.source), RECIPES[arguments.preset]
    first, second = arguments.out / recipe.run, arguments.out / f"{recipe.run}-sc"
    for run, options in (
        (first, recipe.cross_entropy.split()),
        (second, ["--from", str(first), "--self-critical", *recipe.self_critical.split()]),
    ):
        if not (run / "curves.png").exists():
            keras_caption("train", data.folder, "--lowercase", "--out", run, *options)
    model = kc.load(second)
    model.set_search_defaults(**recipe.search)
    scores = kc.evaluate(model, data, "test", results=second / "test.json")
    del model.metadata["started_from"]
    model.metadata["scores"] = {"test": scores}
    model.save(arguments.out / f"{arguments.preset}.keras")
    print(format_scores(scores))


if __name__ == "__main__":
    main()
