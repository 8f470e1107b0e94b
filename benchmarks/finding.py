"""How well `find` ranks photos, and how quickly it searches a library that it knows.

    python benchmarks/finding.py recall PHOTOS/ CAPTIONS.json [--exact SUMMARIES.npz]
    python benchmarks/finding.py speed SCRATCH/ [--photos N] [--rounds N]

`recall` looks for each photo by its first caption in CAPTIONS.json, which has COCO's layout, with
`find`'s quantised towers and with the exact ones. SUMMARIES.npz saves encoding the photos exactly:
it holds their `paths` and `summaries`. `speed` times the command from start to exit, on tiny files
with made-up summaries, which it keeps in SCRATCH for the next run. Run it on an idle machine.
"""

from __future__ import annotations

import argparse
import functools
import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from library import cache_in, cache_without_summaries
from timing import seconds

import keras_caption as kc
from keras_caption.cli.options import positive
from keras_caption.images.folders import find_photos
from keras_caption.library.conversions import QuantisedTextTower
from keras_caption.library.finding import default_encoder, summaries

PHOTOS_IN_A_FOLDER = 200


def recall(folder: Path, captions: Path, exact_file: Path | None) -> None:
    from keras_caption.encoders.siglip.text import TextTower

    document = json.loads(captions.read_bytes())
    first = {each["image_id"]: each["caption"] for each in reversed(document["annotations"])}
    photos = [str(folder / image["file_name"]) for image in document["images"]]
    texts = [first[image["id"]] for image in document["images"]]
    quantised_tower = QuantisedTextTower()
    with ThreadPoolExecutor(2) as pool, cache_without_summaries():
        text_sides = {
            "exact": pool.submit(TextTower(), texts),
            "quantised": pool.submit(lambda: np.stack(list(map(quantised_tower, texts)))),
        }
        batches = summaries(find_photos(photos), default_encoder())
        found = {photo: row for batch in batches for photo, row in zip(*batch, strict=True)}
    if exact_file:
        with np.load(exact_file) as stored:
            names = (Path(path).name for path in stored["paths"])
            by_name = dict(zip(names, stored["summaries"], strict=True))
        exact = np.stack([by_name[Path(photo).name].ravel() for photo in photos])
    else:
        exact = kc.load().embed(photos)
    photo_sides = {"exact": exact, "quantised": np.stack([found[photo] for photo in photos])}
    print(f"{len(photos)} photos.\n\n| Photos | Texts | First (%) | In the first 5 (%) |")
    print("|---|---|---|---|")
    for photo_side, values in photo_sides.items():
        for text_side, queries in text_sides.items():
            scores = queries.result() @ values.T / np.linalg.norm(values, axis=1)
            ahead = (scores > scores.diagonal()[:, None]).sum(axis=1)
            shares = (f"{100 * np.mean(ahead < places):.1f}" for places in (1, 5))
            print(f"| {photo_side} | {text_side} | {' | '.join(shares)} |")


def make_library(folder: Path, count: int) -> None:
    random, store = np.random.default_rng(0), default_encoder().once.store
    for index in range(count):
        photo = folder / f"day {index // PHOTOS_IN_A_FOLDER}" / f"IMG_{index:06}.jpg"
        photo.parent.mkdir(parents=True, exist_ok=True)
        photo.write_text(str(index))
        if entry := store.look_up(photo):
            store.add(entry, random.standard_normal(768))


def speed(folder: Path, count: int, rounds: int) -> None:
    library = folder / f"{count} photos"
    command = [sys.executable, "-m", "keras_caption", "find", "a dog on a beach", str(library)]
    query = functools.partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    folder.mkdir(exist_ok=True)
    with cache_in(folder):
        if not library.exists():
            make_library(library, count)
        query()  # It may have to convert the text tower.
        times = sorted(seconds(query) for _ in range(rounds))
    print(f"{count:,} photos: {statistics.median(times):.2f} s, {times[0]:.2f} to {times[-1]:.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("recall").add_argument
    add("photos", type=Path)
    add("captions", type=Path)
    add("--exact", type=Path)
    add = commands.add_parser("speed").add_argument
    add("scratch", type=Path)
    add("--photos", type=positive, default=100_000, metavar="N")
    add("--rounds", type=positive, default=5, metavar="N")
    arguments = parser.parse_args()
    if arguments.command == "recall":
        recall(arguments.photos, arguments.captions, arguments.exact)
    else:
        speed(arguments.scratch, arguments.photos, arguments.rounds)


if __name__ == "__main__":
    main()
