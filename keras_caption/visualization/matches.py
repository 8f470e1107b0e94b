"""One HTML page, with no need of a network, that shows what `find` found."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

import jinja2
from PIL import Image

from keras_caption.files import PathLike, atomic_path
from keras_caption.outputs import is_marked, marker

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
        photo.info.clear()  # A shared page should not carry the photos' comments.
        photo.save(jpeg := io.BytesIO(), "JPEG", quality=75)
        thumbnail = base64.b64encode(jpeg.getvalue()).decode()
        return cls(name, quote(os.fsencode(name)), thumbnail, photo.width / photo.height, score)


def write_matches_page(
    path: PathLike, query: str | Card, cards: Sequence[Card], compared: int
) -> None:
    """`query` is a text or a photo."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_caption.visualization", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    pieces = environment.get_template("matches.html").generate(
        marker=marker(_KIND), query=query, cards=cards, compared=compared
    )
    # "replace" is for file names that are not valid Unicode.
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace") as page,
    ):
        page.writelines(pieces)
