"""From Flickr8k's folder to a scored model: the recipe of the preset flickr8k-small.

python pipelines/flickr8k.py FLICKR8K --out runs

It writes runs/flickr8k-small.keras. The same command carries on after an interruption.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from commands import keras_caption

import keras_caption as kc
from keras_caption.evaluation.table import format_scores

SEARCH = {"no_repeat_ngram": 2, "length_penalty": 1.1}  # chosen on the dev split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="Flickr8k's folder")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    data, first, second = (
        kc.prepare(arguments.source),
        arguments.out / "soft",
        arguments.out / "soft-sc",
    )
    for run, options in (
        (first, ["--epochs", 8]),
        (second, ["--from", first, "--self-critical", "--epochs", 1]),
    ):
        if not (run / "curves.png").exists():
            keras_caption("train", data.folder, "--out", run, *options)
    model = kc.load(second)
    model.set_search_defaults(**SEARCH)
    scores = kc.evaluate(model, data, "test", results=second / "test.json")
    del model.metadata["started_from"]
    model.metadata["scores"] = {"test": scores}
    model.save(arguments.out / "flickr8k-small.keras")
    print(format_scores(scores))


if __name__ == "__main__":
    main()
