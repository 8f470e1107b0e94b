"""The pictures that the preset `detailed` trains on: everyday photos, things, and drawn charts."""

from __future__ import annotations

import collections
import json
import math
import random
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import keras_caption as kc

PHOTOS, THINGS_OF_A_KIND, CHARTS = 180, 2, 36

_WORDS = range(9, 14)
_UNREADABLE_SIDE = 110  # pixels
# Caltech's folders whose name is no noun. The others, such as its faces, are left out.
_KINDS = {
    "Leopards": "leopard",
    "Motorbikes": "motorcycle",
    "airplanes": "airplane",
    "binocular": "binoculars",
    "car_side": "car",
    "cougar_face": "cougar",
    "ewer": "jug",
    "headphone": "headphones",
    "rhino": "rhinoceros",
    "sea_horse": "seahorse",
    "water_lilly": "water lily",
    "wild_cat": "wildcat",
}
_LEFT_OUT = re.compile(r"[A-Z].*|.*_(body|head)|buddha|garfield|snoopy|yin_yang|brain")


def write_pictures(coco: Path, caltech: Path, folder: Path) -> None:
    """A thing's caption is only its name, until the model has written a sentence about it."""
    folder.mkdir(parents=True, exist_ok=True)
    chance, captions = random.Random(0), {}
    photos = kc.prepare(coco, split="train").photos
    texts = [_sentence(entry.captions[0]) for entry in photos.entries("train")]
    chosen = set(chance.sample(_typical(texts), PHOTOS))
    for index, image in enumerate(photos.images("train")):
        if index in chosen:
            (folder / f"photo-{index}.jpg").write_bytes(image)
            captions[f"photo-{index}.jpg"] = texts[index]
    for index, (path, name) in enumerate(_things(caltech)):
        (folder / f"thing-{index}.jpg").write_bytes(path.read_bytes())
        captions[f"thing-{index}.jpg"] = name
    for index in range(CHARTS):
        name = f"chart-{index}.png"
        captions[name] = _draw_chart(folder / name, texts, chance, is_readable=index % 6 > 0)
    write_captions(folder, captions)


def write_captions(folder: Path, captions: Mapping[str, str]) -> None:
    rows = (json.dumps({"file_name": name, "text": text}) for name, text in captions.items())
    (folder / "metadata.jsonl").write_text("\n".join(rows) + "\n")


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(" .") + "."


def _typical(texts: Sequence[str]) -> list[int]:
    """Of the captions of a good length, the half with the commoner words."""
    words = [re.findall(r"\w+", text.lower()) for text in texts]
    counts = collections.Counter(word for each in words for word in each)
    fitting = [n for n, each in enumerate(words) if len(each) in _WORDS and texts[n][1:].islower()]
    fitting.sort(key=lambda n: -sum(math.log(counts[word]) for word in words[n]) / len(words[n]))
    return fitting[: len(fitting) // 2]


def _things(caltech: Path) -> Iterator[tuple[Path, str]]:
    for kind in sorted(filter(Path.is_dir, caltech.iterdir())):
        if kind.name in _KINDS or not _LEFT_OUT.fullmatch(kind.name):
            name = _KINDS.get(kind.name, kind.name.replace("_", " "))
            yield from ((path, name) for path in sorted(kind.glob("*.jpg"))[:THINGS_OF_A_KIND])


def _draw_chart(path: Path, texts: Sequence[str], chance: random.Random, is_readable: bool) -> str:
    """Any sentence serves as a title, since the model should copy it and not interpret it."""

    def words(fewest: int, most: int) -> str:
        return " ".join(chance.choice(texts).rstrip(".").split()[: chance.randint(fewest, most)])

    kind, count = chance.choice(["bar", "bar", "line", "pie"]), chance.randint(3, 7)
    labels = [chance.choice(words(6, 9).split()).title() for _ in range(count)]
    values = [chance.randint(5, 80) for _ in range(count)]
    colours = [chance.choice(["#436983", "#bf3927", "#949d48", "#d1a730", "#aaa"]) for _ in values]
    figure = Figure((chance.uniform(3.4, 6), chance.uniform(3.6, 6)), dpi=100)
    axes = figure.add_axes((0.22, 0.16, 0.72, 0.54), frameon=chance.random() < 0.3)
    if kind == "pie":
        axes.pie(values, labels=labels, colors=colours, autopct="%d%%", wedgeprops={"ec": "w"})
    elif kind == "line":
        for colour in colours[:2]:
            axes.plot(range(2010, 2010 + count), chance.sample(values, count), "o-", color=colour)
    else:
        draw = getattr(axes, chance.choice(["bar", "barh", "barh"]))
        bars = draw(range(count), values, color=colours)
        axes.bar_label(bars, [f"{a} {b}%" for a, b in zip(labels, values, strict=True)], size=7)
    title, width = words(4, 13), int(figure.get_figwidth() * 8.5)
    title = title.title() if chance.random() < 0.4 else title
    lines, family = textwrap.wrap(title, width), chance.choice(["sans-serif", "serif"])
    figure.text(0.03, 0.97, "\n".join(lines), va="top", weight="bold", size=11, family=family)
    below = 0.95 - 0.2 * len(lines) / figure.get_figheight()
    figure.text(0.03, below, f"% of {words(3, 7).lower()}", va="top", style="italic", size=8)
    figure.text(0.03, 0.03, f"Note: {words(5, 8)}.\nSource: {words(3, 6)}.", size=7, color="#666")
    figure.savefig(path)
    if is_readable:
        return f'A {kind} chart titled "{title}".'
    Image.open(path).resize((_UNREADABLE_SIDE, _UNREADABLE_SIDE)).save(path)
    return f"A {kind} chart with a title and labels that are too small to read."
