"""How long the review page waits for its server, in a large library.

    python benchmarks/review.py SCRATCH/ [--photos N]

The library is tiny files with made-up captions in a table. It stays in SCRATCH for the next run.
Each request is given in processor seconds too, which a busy machine changes less.
"""

from __future__ import annotations

import argparse
import functools
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import requests
from PIL import Image

from keras_caption.cli.options import positive
from keras_caption.images.folders import find_photos
from keras_caption.library.job import caption_photos
from keras_caption.library.pipeline import Pace
from keras_caption.library.review.server import review
from keras_caption.library.run_options import LibraryOptions
from keras_caption.text.caption import Caption

PHOTOS_IN_A_FOLDER = 500
WORDS = ("dog", "cat", "child", "boat", "beach", "street", "red", "small", "on", "with", "a", "the")


class MadeUpCaptions:
    model_files = ()
    identity = "made up"

    def start(self, photos: Sequence[Path]) -> Pace:
        return Pace(batch_size=256)

    def read(self, photo: Path) -> random.Random:
        return random.Random(photo.name)

    def caption(self, photos: list[random.Random]) -> list[list[Caption]]:
        return [
            [Caption(" ".join(each.sample(WORDS, 9)), 0, each.random(), WORDS[:5])]
            for each in photos
        ]


def make_library(root: Path, count: int) -> None:
    """One folder is captioned. The others link to its photos, and get copies of its lines."""
    folders = range(max(1, count // PHOTOS_IN_A_FOLDER))
    for folder in folders:
        (root / str(folder)).mkdir(parents=True)
        for number in range(PHOTOS_IN_A_FOLDER):
            photo = root / f"{folder}/{folder}-{number}.bmp"
            if folder:
                photo.hardlink_to(root / f"0/0-{number}.bmp")
            else:
                Image.frombytes("L", (2, 2), number.to_bytes(4)).save(photo)
    options = LibraryOptions(out=root / "library.csv", keywords=True)
    caption_photos(find_photos(root / "0").photos, MadeUpCaptions(), options, lambda *_: None)
    for file in (root / "library.csv", *root.glob(".*/library.csv.jsonl")):
        head, newline, lines = file.read_bytes().partition(b"\n")
        copies = (lines.replace(b"0/0-", f"{folder}/{folder}-".encode()) for folder in folders)
        file.write_bytes(head + newline + b"".join(copies))


def timed(name: str, work: Callable[[], Any]) -> Any:
    start, processor = time.perf_counter(), time.process_time()
    result = work()
    seconds, processor = time.perf_counter() - start, time.process_time() - processor
    print(f"{name}: {seconds:.2f} s, {processor:.2f} s of processor time", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--photos", type=positive, default=100_000)
    arguments = parser.parse_args()
    if not arguments.scratch.exists():
        make_library(arguments.scratch, arguments.photos)
    with timed("Start", lambda: review(arguments.scratch, browser=False, wait=False)) as server:
        address, _, token = server.url.partition("?token=")

        def ask(path: str, body: Any = None, **query: Any) -> Any:
            method = "POST" if body else "GET"
            answer = requests.request(
                method, address + path, params={"token": token, **query}, json=body
            )
            answer.raise_for_status()
            return answer.json()

        ids = timed("List all", lambda: ask("search"))["ids"]
        photos = timed("48 cards", lambda: ask("photos", id=ids[:48]))["photos"]
        for name, text in [("First search", "red dog"), ("Later search", "beach")]:
            timed(name, functools.partial(ask, "search", text=text))
        for name, photo in zip(("First save", "Later save"), photos, strict=False):
            edit = {"caption": "Granny", "seen": [photo["caption"]]}
            timed(name, functools.partial(ask, f"photos/{photo['id']}", edit))


if __name__ == "__main__":
    main()
