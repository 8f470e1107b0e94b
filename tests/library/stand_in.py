"""A provider that needs no model, and small libraries for it to caption."""

import csv
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from PIL import Image

from keras_caption.images.folders import find_photos
from keras_caption.images.photos import load_pixels
from keras_caption.library.editing import Library
from keras_caption.library.job import caption_photos
from keras_caption.library.pipeline import Pace
from keras_caption.library.run_options import LibraryOptions
from keras_caption.text.caption import Caption

FIXTURES = Path(__file__).parents[1] / "fixtures"


@dataclass
class ShadeReader:
    """Names a photo's shade of grey, and is as confident as the photo is light."""

    text: str = "shade {}"
    pace: Pace = Pace()
    has_confidence: bool = True
    keywords: tuple[str, ...] | None = None
    meanwhile: Callable[[], object] = lambda: None  # happens while the model loads
    stop_after: int | None = None
    seen: list[int] = field(default_factory=list)
    started: bool = False
    identity: str = "shades"
    model_files = ()

    def start(self, photo_count):
        self.started = True
        self.meanwhile()
        return self.pace

    def read(self, photo):
        return load_pixels(photo, 2)

    def caption(self, pixels):
        if len(self.seen) == self.stop_after:
            raise KeyboardInterrupt
        shades = [int(photo[0, 0, 0]) for photo in pixels]
        self.seen += shades
        confidences = [shade / 100 if self.has_confidence else None for shade in shades]
        return [
            [Caption(self.text.replace("{}", str(shade)), shade - 100.0, confidence, self.keywords)]
            for shade, confidence in zip(shades, confidences, strict=True)
        ]


def write_photos(folder, shades):
    """`shades` maps each name to a shade from 0 to 100."""
    for name, shade in shades.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 6), shade).save(folder / name, quality=100)
    return folder


def run(paths, provider=None, **options):
    photos, provider = find_photos(paths).photos, provider or ShadeReader()
    return caption_photos(photos, provider, LibraryOptions(**options), lambda *_: None)


def csv_rows(path, separator=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def save_rows(path, rows):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(rows)


def column(path, name="caption"):
    """One column of a CSV table, by the photo's name."""
    header, *rows = csv_rows(path)
    return {row[0]: row[header.index(name)] for row in rows}


def edit(path, old, new, times=1):
    """As in a text editor."""
    content = path.read_bytes()
    assert old.encode() in content
    path.write_bytes(content.replace(old.encode(), new.encode(), times))


def put_aside(folder):
    """What `history` lists."""
    return [version.text for _, version in Library(folder).replaced()]


def program(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"{name} is not on the PATH")
    return subprocess.check_output([name, *map(str, arguments)])
