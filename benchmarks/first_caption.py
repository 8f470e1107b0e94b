"""Seconds from start to exit of `keras-caption caption` on one photo, beside the libraries' share.

python benchmarks/first_caption.py [--rounds N]

The first round, which downloads the encoders and warms the disk's cache, does not count.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from timing import interleaved

from keras_caption.presets import PRESETS

PHOTO = str(Path(__file__).parents[1] / "samples" / "cameraman.jpg")
COMMANDS = {
    "import keras_hub": ["-c", "import keras_hub"],
    **{name: ["-m", "keras_caption", "caption", PHOTO, "--model", name] for name in PRESETS},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    run = partial(subprocess.run, check=True, capture_output=True)
    contenders = {name: partial(run, [sys.executable, *words]) for name, words in COMMANDS.items()}
    medians = interleaved(contenders, parser.parse_args().rounds)
    print(json.dumps({name: round(median, 1) for name, median in medians.items()}))


if __name__ == "__main__":
    main()
