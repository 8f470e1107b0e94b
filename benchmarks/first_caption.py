"""Seconds from start to exit of `keras-caption caption` on one photo, beside the libraries' share.

python benchmarks/first_caption.py [--model M]... [--rounds N]

The first round, which downloads the encoders and warms the disk's cache, does not count.
Each run starts without stored summaries, so the photo is encoded.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from library import cache_without_summaries
from timing import interleaved

from keras_caption.presets import DEFAULT_PRESET

PHOTO = str(Path(__file__).parents[1] / "samples" / "cameraman.jpg")


def run(*arguments: str) -> None:
    with cache_without_summaries():
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", help=f"(default: {DEFAULT_PRESET})")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    contenders = {"import keras": partial(run, "-c", "import keras")}
    for model in arguments.model or [DEFAULT_PRESET]:
        contenders[model] = partial(run, "-m", "keras_caption", "caption", PHOTO, "--model", model)
    medians = interleaved(contenders, arguments.rounds)
    print(json.dumps({name: round(median, 1) for name, median in medians.items()}))


if __name__ == "__main__":
    main()
