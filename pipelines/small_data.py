"""With few photos of one's own: the presets as they are and fine-tuned, and a new model.

python pipelines/small_data.py COCO --out runs/small-data

COCO is a folder in the official layout. The validation images choose nothing; they only score.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from commands import keras_caption

from keras_caption.presets import PRESETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    source, out = arguments.source, arguments.out
    annotations = source / "annotations" / "captions_train2017.json"
    keras_caption("prepare", annotations, "--images", source / "train2017", "--out", out / "data")
    keras_caption("train", out / "data", "--out", out / "scratch")
    tuned = {preset: out / f"from-{preset}" for preset in PRESETS}
    for preset, run in tuned.items():
        keras_caption("train", out / "data", "--out", run, "--from", preset)
    for model in (*PRESETS, out / "scratch", *tuned.values()):
        printed = keras_caption(
            "evaluate", source, "--split", "val", "--model", model, "--json", "--no-meteor"
        )
        scores = json.loads(printed)
        figures = (f"{100 * scores[key]:.1f}" for key in ("bleu_1", "bleu_4", "rouge_l", "cider"))
        print(f"| {Path(model).name} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
