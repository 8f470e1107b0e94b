"""A provider that needs no model, and small libraries for it to caption."""

import csv
from dataclasses import dataclass, field

from PIL import Image

from keras_caption.captions import Caption
from keras_caption.data.images import load_pixels
from keras_caption.workflows.library.destinations import Files
from keras_caption.workflows.library.job import caption_photos
from keras_caption.workflows.library.photos import find_photos
from keras_caption.workflows.library.pipeline import Pace
from keras_caption.workflows.library.wording import Wording


@dataclass
class ShadeReader:
    """Names a photo's shade of grey, and is as confident as the photo is light."""

    text: str = "shade {}"
    pace: Pace = Pace()
    has_confidence: bool = True
    stop_after: int | None = None
    seen: list[int] = field(default_factory=list)
    started: bool = False
    model_files = ()

    def start(self, photo_count):
        self.started = True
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
            [Caption(self.text.replace("{}", str(shade)), shade - 100.0, confidence)]
            for shade, confidence in zip(shades, confidences, strict=True)
        ]


def write_photos(folder, shades):
    """`shades` maps each name to a shade from 0 to 100."""
    for name, shade in shades.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 6), shade).save(folder / name, quality=100)
    return folder


def run(paths, provider=None, prefix="", min_confidence=None, **files):
    photos, _ = find_photos(paths if isinstance(paths, list) else [paths])
    wording = Wording(prefix, min_confidence)
    return caption_photos(photos, provider or ShadeReader(), Files(**files), wording, lambda *_: 0)


def csv_rows(path, separator=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))
