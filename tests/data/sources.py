"""Small sources on disk for the tests of readers and `prepare`."""

import io
import json
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from keras_caption.readers.examples import read_source
from keras_caption.readers.schema import Options

SHARED = Path(__file__).parents[2] / "../shared/data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data sets are absent")
PHOTOS = [f"{stem}.jpg" for stem in (*"abcd0123", "17", "p/a", "a b")] + ["é.png"]


def photo_bytes(seed="", format="JPEG", size=(16, 12)):
    random = np.random.default_rng(zlib.crc32(seed.encode()))
    file = io.BytesIO()
    Image.fromarray(random.integers(0, 256, (*size[::-1], 3), np.uint8)).save(file, format)
    return file.getvalue()


def write_files(folder, *photos, texts=None):
    """Writes a different photo under each name, and `texts` as UTF-8."""
    contents = {name: photo_bytes(name) for name in photos}
    contents |= {name: text.encode() for name, text in (texts or {}).items()}
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def table_source(folder, count):
    names = [f"{number:03}.jpg" for number in range(count)]
    rows = "".join(f"{name},photo {name[:3]}\n" for name in names)
    return write_files(folder, *names, texts={"captions.csv": "image,caption\n" + rows})


class Found(NamedTuple):
    items: list
    skipped: list


def read(folder, content, name="captions.csv", photos=PHOTOS, **options):
    """Writes a file among the photos that the tests name most often, and reads it."""
    for photo in photos:
        (folder / photo).parent.mkdir(exist_ok=True)
        (folder / photo).touch()
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Found(*read_source(folder / name, Options(**options)))


def read_folder(folder, photos, files, /, source=".", **options):
    """Writes the photos and the files, as JSON unless they are text, and reads them."""
    texts = {n: each if isinstance(each, str) else json.dumps(each) for n, each in files.items()}
    write_files(folder, *photos, texts=texts)
    return read_source(folder / source, Options(**options))


def captions_of(found):
    """Captions by name, of annotations or of examples."""
    return {item.name: list(item.captions) for item in getattr(found, "items", found)}
