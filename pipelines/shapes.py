"""How many captions of drawn shapes are right in every word, from each start of `train`.

The captions need counts, colours and positions: "Two red circles, left of a blue square."

python pipelines/shapes.py --out runs [--dark]
"""

from __future__ import annotations

import argparse
import csv
import random
from pathlib import Path
from typing import NamedTuple

from commands import keras_caption
from PIL import Image, ImageDraw

import keras_caption as kc


class Style(NamedTuple):
    colours: dict[str, str]
    corners: dict[str, int]
    paper: str
    seed: int


LIGHT = Style(
    {"red": "#dc1e1e", "blue": "#1e3cdc", "green": "#1ea032", "yellow": "#f0d214"},
    {"circle": 40, "square": 4, "triangle": 3},
    "white",
    seed=0,
)
DARK = Style(
    {"orange": "#f08c14", "purple": "#7828b4", "white": "#fafafa", "pink": "#f078b4"},
    {"pentagon": 5, "triangle": 3, "disc": 40},
    "#30484c",
    seed=2,
)
ROWS = {"One": [80], "Two": [55, 105], "Three": [35, 80, 125]}
STARTS = {
    "general": ["--from", "general"],
    "everyday-small": ["--from", "everyday-small"],
    "nothing": [],
}


def scene(style: Style, draws: random.Random) -> tuple[Image.Image, str]:
    """A row of small shapes on one side, a large one on the other, and the caption."""
    count, side = draws.choice(list(ROWS)), draws.choice(["left of", "right of", "above", "below"])
    colours, shapes = draws.sample(list(style.colours), 2), draws.sample(list(style.corners), 2)
    near, far = (42, 118) if side in ("left of", "above") else (118, 42)
    figures = [((near, along), draws.randint(13, 17), 0) for along in ROWS[count]]
    figures.append(((far, 80), draws.randint(26, 30), 1))
    picture = Image.new("RGB", (160, 160), style.paper)
    for place, radius, which in figures:
        x, y = (each + draws.randint(-5, 5) for each in (place if "of" in side else place[::-1]))
        corners, fill = style.corners[shapes[which]], style.colours[colours[which]]
        ImageDraw.Draw(picture).regular_polygon((x, y, radius), corners, fill=fill)
    small = f"{count} {colours[0]} {shapes[0]}{'' if count == 'One' else 's'}"
    return picture, f"{small}, {side} a {colours[1]} {shapes[1]}."


def write_scenes(folder: Path, count: int, style: Style, seed: int) -> dict[Path, str]:
    folder.mkdir(parents=True, exist_ok=True)
    draws, captions = random.Random(seed), {}
    for number in range(count):
        picture, caption = scene(style, draws)
        picture.save(path := folder / f"{number:03}.png")
        captions[path] = caption
    with (folder / "captions.csv").open("w", newline="") as file:
        rows = [(path.name, caption) for path, caption in captions.items()]
        csv.writer(file).writerows([("image", "caption"), *rows])
    return captions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--dark", action="store_true", help="other colours, shapes and paper")
    arguments = parser.parse_args()
    style, out = DARK if arguments.dark else LIGHT, arguments.out
    write_scenes(out / "shapes", 400, style, style.seed)
    held = write_scenes(out / "held", 80, style, style.seed + 1)
    for start, options in STARTS.items():
        keras_caption("train", out / "shapes", "--out", out / start, *options)
        captions = kc.load(out / start).caption(list(held))
        right = sum(each == wanted for each, wanted in zip(captions, held.values(), strict=True))
        print(f"From {start}: {right} of {len(held)}")


if __name__ == "__main__":
    main()
