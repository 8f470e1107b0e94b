"""One HTML page, with no need of a network, that shows what `find` found."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from PIL import Image

from keras_caption.storage.files import PathLike
from keras_caption.storage.outputs import is_marked
from keras_caption.visualization.pages import bare_jpeg, in_base64, write_page

THUMBNAIL_SIDE = 480

_KIND = "matches"

is_matches_page = is_marked(_KIND)


class Card(NamedTuple):
    name: str  # the photo's path from the page
    link: str
    thumbnail: str  # a JPEG in base64
    shape: float  # width over height
    score: float | None

    @classmethod
    def of(cls, photo: Image.Image, name: str, score: float | None) -> Card:
        photo.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        thumbnail = in_base64(bare_jpeg(photo, quality=75))
        return cls(name, quote(os.fsencode(name)), thumbnail, photo.width / photo.height, score)


def write_matches_page(
    path: PathLike, query: str | Card, cards: Sequence[Card], compared: int
) -> None:
    """`query` is a text or a photo."""
    folder = Path(__file__).parent
    write_page(path, "matches.html", _KIND, (), folder, query=query, cards=cards, compared=compared)
