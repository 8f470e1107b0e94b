"""What fine-tuning `general` on 300 photos of Flickr8k gains there, and what it costs elsewhere.

python pipelines/fine_tuning.py FLICKR8K EVERYDAY --out runs
"""

from __future__ import annotations

import argparse
from pathlib import Path

from commands import keras_caption
from everyday import scored

import keras_caption as kc
from keras_caption.storage.files import write_text

EVERY = 20  # of the 6,000 training photos
RUNS = {"not-rehearsed": [], "rehearsed": ["--rehearsal"]}


def write_sample(flickr8k: Path, table: Path) -> None:
    names = (flickr8k / "Flickr_8k.trainImages.txt").read_text().split()[::EVERY]
    lines = (flickr8k / "Flickr8k.token.txt").read_text(encoding="utf-8").splitlines()
    write_text(table, "".join(f"{line}\n" for line in lines if line.partition("#")[0] in names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("everyday", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    table = arguments.out / "sample.token.txt"
    write_sample(arguments.flickr8k, table)
    for run, options in RUNS.items():
        source = [table, "--images", arguments.flickr8k]
        keras_caption("train", *source, "--from", "general", "--out", arguments.out / run, *options)
    splits = kc.prepare(arguments.flickr8k), scored(arguments.everyday, "val")
    for name in ("general", *(arguments.out / run for run in RUNS)):
        model = kc.load(name)
        there, elsewhere = (kc.evaluate(model, data, "val", meteor=False) for data in splits)
        print(
            f"{name}: Flickr8k {100 * there['cider']:.1f}, everyday {100 * elsewhere['cider']:.1f}"
        )


if __name__ == "__main__":
    main()
