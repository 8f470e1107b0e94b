"""Flickr30k or COCO with Karpathy's splits, at the papers' sizes. It wants a GPU.

python pipelines/karpathy.py flickr30k dataset_flickr30k.json --images flickr30k-images --out run
python pipelines/karpathy.py coco dataset_coco.json --images coco --out run

Not run at full size: it has been tried only on small samples in this layout.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from commands import keras_caption

EPOCHS = {"flickr30k": 15, "coco": 12}
PAPER_ENCODERS = {
    "nic": "inception-v3",
    **dict.fromkeys(("soft", "hard", "blstm", "mrnn"), "vgg19"),
}
PAPER_SIZES = "--embedding-dim 512 --units 512 --lowercase --min-count 5 --learning-rate 1e-3"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=EPOCHS)
    parser.add_argument("annotations", help="Karpathy's JSON; restval counts as training data")
    parser.add_argument("--images", required=True, help="for COCO, the folder above train2014/")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--architecture", choices=PAPER_ENCODERS, default="soft")
    arguments, further = parser.parse_known_args()  # Further options go to `train`, and win.
    data, run = arguments.out / "prepared", arguments.out / arguments.architecture
    keras_caption("prepare", arguments.annotations, "--images", arguments.images, "--out", data)
    keras_caption(
        *("train", data, "--out", run, "--architecture", arguments.architecture),
        *("--encoder", PAPER_ENCODERS[arguments.architecture], "--epochs", EPOCHS[arguments.name]),
        *PAPER_SIZES.split(),
        *further,
    )
    print(keras_caption("evaluate", data, "--model", run, "--results", run / "test.json"))


if __name__ == "__main__":
    main()
