"""The pictures that the preset `detailed` trains on, each with the captions that are known of it.

Charts and signs are drawn here, and photos are spoiled, to teach it when not to read or guess.
"""

from __future__ import annotations

import collections
import math
import random
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont

import keras_caption as kc

PHOTOS, THINGS_OF_A_KIND, PLACES = 1400, 6, 200
CHARTS, SIGNS, SPOILED = 120, 70, 70

_WORDS = range(9, 14)
_UNREADABLE_SIDE = 110  # pixels
# Faces, cartoon characters and the like.
_LEFT_OUT = re.compile(
    r"BACKGROUND.*|Faces.*|(cougar_body|.*_head)|buddha|garfield|snoopy|yin_yang|brain"
)
_SIDE = 512


def pictures(coco: Path, caltech: Path, ade20k: Path, folder: Path) -> dict[Path, str]:
    """Those without a caption are of things and places. Some are written into the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    chance, photos = random.Random(0), kc.prepare(coco, split="train").photos
    texts = [sentence(entry.captions[0]) for entry in photos.entries("train")]
    chosen, captions = set(_typical(texts)[:PHOTOS]), {}
    for index, image in enumerate(photos.images("train")):
        if index in chosen:
            (folder / f"photo-{index}.jpg").write_bytes(image)
            captions[folder / f"photo-{index}.jpg"] = texts[index]
    backgrounds, places = list(captions), sorted(ade20k.glob("*.jpg"))
    captions |= dict.fromkeys([*_things(caltech), *places[:: len(places) // PLACES]], "")
    for index in range(CHARTS):
        path = folder / f"chart-{index}.png"
        captions[path] = _draw_chart(path, texts, chance, is_readable=index % 8 > 0)
    for index in range(SIGNS):
        path, photo = folder / f"sign-{index}.jpg", chance.choice(backgrounds)
        captions[path] = _draw_sign(path, photo, texts, chance, is_readable=index % 2 > 0)
    for index in range(SPOILED):
        path, photo = folder / f"spoiled-{index}.jpg", chance.choice(backgrounds)
        captions[path] = _spoil(path, photo, captions[photo], chance)
    return captions


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:].rstrip(" .") + "."


def _typical(texts: Sequence[str]) -> list[int]:
    """Of the captions of a good length, the half with the commoner words."""
    words = [re.findall(r"\w+", text.lower()) for text in texts]
    counts = collections.Counter(word for each in words for word in each)
    fitting = [n for n, each in enumerate(words) if len(each) in _WORDS and texts[n][1:].islower()]
    fitting.sort(key=lambda n: -sum(math.log(counts[word]) for word in words[n]) / len(words[n]))
    return fitting[: len(fitting) // 2]


def _things(caltech: Path) -> Iterator[Path]:
    for kind in sorted(filter(Path.is_dir, caltech.iterdir())):
        if not _LEFT_OUT.fullmatch(kind.name):
            yield from sorted(kind.glob("*.jpg"))[:THINGS_OF_A_KIND]


def _squashed(photo: Path) -> Image.Image:
    return Image.open(photo).convert("RGB").resize((_SIDE, _SIDE))


def _spoil(path: Path, photo: Path, caption: str, chance: random.Random) -> str:
    """Out of focus, or also so close and so badly lit that nothing is left to name."""
    image = _squashed(photo)
    if chance.random() < 0.4:
        image.filter(ImageFilter.GaussianBlur(chance.uniform(3.5, 6))).save(path)
        return f"A blurry photo of {caption[0].lower()}{caption[1:]}"
    side = chance.randint(40, 110)
    left, top = (chance.randint(0, _SIDE - side) for _ in "xy")
    image = image.resize((_SIDE, _SIDE), box=(left, top, left + side, top + side))
    image = image.filter(ImageFilter.GaussianBlur(chance.uniform(8, 20)))
    ImageEnhance.Brightness(image).enhance(chance.choice([0.4, 1, 1, 2.2])).save(path)
    return "A blurry close-up in which nothing can be made out."


def _draw_sign(
    path: Path, photo: Path, texts: Sequence[str], chance: random.Random, is_readable: bool
) -> str:
    words = re.findall(r"[a-z]{4,}", " ".join(chance.sample(texts, 5)))
    text = chance.choice([str.title, str.upper])(" ".join(chance.sample(words, 2)))
    colour, ink = chance.choice(
        [("white", "black"), ("yellow", "black"), ("red", "white"), ("blue", "white")]
    )
    face = FontProperties(chance.choice(["serif", "monospace"]), weight="bold")
    font, lines = (
        ImageFont.truetype(findfont(face), chance.randint(30, 48)),
        text.replace(" ", "\n"),
    )
    image = _squashed(photo)
    draw, middle = ImageDraw.Draw(image), (chance.randint(190, 320), chance.randint(120, 390))
    left, top, right, bottom = draw.textbbox(middle, lines, font, "mm")
    draw.rectangle((left - 25, top - 25, right + 25, bottom + 25), colour)
    draw.text(middle, lines, ink, font, "mm", align="center")
    blur = chance.uniform(0.2, 0.3) * font.size if not is_readable else chance.uniform(0, 1)
    image.rotate(chance.uniform(-8, 8)).filter(ImageFilter.GaussianBlur(blur)).save(path)
    if is_readable:
        return f'A {colour} sign that says "{text}".'
    return f"A blurry photo of a {colour} sign with text that cannot be read."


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
