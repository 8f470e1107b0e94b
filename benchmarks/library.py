"""Speed and CIDEr of `caption --fast`, beside the default path and SmolVLM-256M-Instruct.

    python benchmarks/library.py PHOTOS/ CAPTIONS.json [--model M]... [--every N] [--rounds N]
                                 [--peer-python PYTHON | --no-peer]

CAPTIONS.json holds the photos' references, in COCO's layout. Our commands are timed from start to
exit, once downloads and the conversion are done, and with no photo known from an earlier run.
The peer is timed without its start and loading.
CIDEr favours captions in COCO's style, which the peer was not asked to imitate.
Run it on an idle machine.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import keras_caption as kc
from keras_caption.backend import usable_cores
from keras_caption.cli.options import positive
from keras_caption.images.folders import find_images
from keras_caption.presets import DEFAULT_PRESET
from keras_caption.storage.files import cache_folder


@dataclass
class Contender:
    name: str
    captions: dict[str, str] = field(default_factory=dict)
    folder_seconds: list[float] = field(default_factory=list)
    photo_seconds: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return len(self.captions) / statistics.median(self.folder_seconds)

    @property
    def wait(self) -> float:
        return statistics.median(self.photo_seconds)

    def cider(self, references: object) -> float:
        return 100 * (kc.score(self.captions, references, meteor=False)["cider"] or 0)


@contextmanager
def cache_without_summaries() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, cache_in(Path(folder)):
        yield


@contextmanager
def cache_in(folder: Path) -> Iterator[None]:
    """For this process and its children. It shares only the conversions with the usual cache."""
    usual = cache_folder("fast").absolute()
    if not (folder / "fast").exists():
        (folder / "fast").symlink_to(usual)
    os.environ["KERAS_CAPTION_CACHE"] = str(folder)
    try:
        yield
    finally:
        os.environ["KERAS_CAPTION_CACHE"] = str(usual)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def caption(path: Path, options: tuple[str, ...]) -> tuple[float, dict[str, str]]:
    command = (sys.executable, "-m", "keras_caption", "caption", str(path), "--json", *options)
    with cache_without_summaries():
        start = time.perf_counter()
        lines = output_of(*command)
        taken, rows = time.perf_counter() - start, map(json.loads, lines.splitlines())
    return taken, {Path(row["image"]).name: row["caption"] for row in rows}


def measure_model(model: str, folder: Path, rounds: int) -> tuple[Contender, Contender]:
    """The default path and --fast take turns, so that a busy moment costs both alike."""
    default, fast, photo = Contender(model), Contender(f"{model} --fast"), min(folder.iterdir())
    turns = [(default, ("--model", model)), (fast, ("--model", model, "--fast"))]
    caption(photo, turns[1][1])  # Downloads and converts.
    for contender, options in turns * rounds:
        contender.photo_seconds.append(caption(photo, options)[0])
        taken, contender.captions = caption(folder, options)
        contender.folder_seconds.append(taken)
    return default, fast


def measure_peer(python: str, folder: Path) -> Contender:
    found = json.loads(output_of(python, Path(__file__).with_name("smolvlm.py"), folder))
    name = f"SmolVLM-256M-Instruct, {found['dtype']}"
    return Contender(name, found["captions"], [found["seconds"]])


def report(
    pairs: list[tuple[Contender, Contender]], peer: Contender | None, references: object
) -> None:
    print(f"{len(pairs[0][0].captions)} photos on {usable_cores()} cores.\n")
    print("| | Photos/s | Times the peer | One photo (s) | CIDEr |\n|---|---|---|---|---|")
    for each in filter(None, [peer, *(contender for pair in pairs for contender in pair)]):
        times = f"{each.rate / peer.rate:.1f}" if peer else ""
        wait = f"{each.wait:.1f}" if each.photo_seconds else ""
        print(
            f"| {each.name} | {each.rate:.2f} | {times} | {wait} | {each.cider(references):.1f} |"
        )
    for default, fast in pairs:
        print(
            f"\n{fast.name} is {fast.rate / default.rate:.1f} times as fast as the default path on "
            f"the folder and {default.wait / fast.wait:.1f} times on one photo, and changes CIDEr "
            f"by {fast.cider(references) - default.cider(references):+.1f}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=Path)
    add("captions", type=Path)
    add("--model", action="append", help=f"may be repeated (default: {DEFAULT_PRESET})")
    add("--every", type=positive, default=1, metavar="N", help="take every Nth photo")
    add("--rounds", type=positive, default=1, metavar="N", help="of our commands, for a median")
    add("--peer-python", default=sys.executable, help="one that has torch and transformers")
    add("--no-peer", action="store_true")
    arguments = parser.parse_args()
    references = json.loads(arguments.captions.read_bytes())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for photo in find_images(arguments.photos)[:: arguments.every]:
            shutil.copy(photo, folder)
        peer = None if arguments.no_peer else measure_peer(arguments.peer_python, folder)
        models = arguments.model or [DEFAULT_PRESET]
        pairs = [measure_model(model, folder, arguments.rounds) for model in models]
    report(pairs, peer, references)


if __name__ == "__main__":
    main()
