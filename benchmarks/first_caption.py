"""Seconds from start to exit of `keras-caption caption` on one photo, beside the libraries' share.

python benchmarks/first_caption.py [--rounds N]

The first round, which downloads the encoders and warms the disk's cache, does not count.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from keras_caption.presets import PRESETS

PHOTO = str(Path(__file__).parents[1] / "samples" / "cameraman.jpg")
COMMANDS = {
    "import keras_hub": ["-c", "import keras_hub"],
    **{name: ["-m", "keras_caption", "caption", PHOTO, "--model", name] for name in PRESETS},
}


def seconds(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = range(parser.parse_args().rounds + 1)
    _, *rows = ({name: seconds(command) for name, command in COMMANDS.items()} for _ in rounds)
    print(json.dumps({n: round(statistics.median(row[n] for row in rows), 1) for n in COMMANDS}))


if __name__ == "__main__":
    main()
