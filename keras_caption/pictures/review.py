"""One HTML page, with no need of a network, on which captions are read and corrected."""

from __future__ import annotations

import base64
import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jinja2
from PIL import Image

from keras_caption.files import PathLike, atomic_path
from keras_caption.outputs import mentions
from keras_caption.pictures.maps import fitted

THUMBNAIL_SIDE = 280

is_review_page = mentions(b'<meta name="generator" content="keras-caption review 1">')


class ReviewItem(NamedTuple):
    name: str  # the photo's path from the page
    caption: str
    confidence: float | None


def thumbnail(photo: Image.Image) -> bytes:
    small = fitted(photo, min(THUMBNAIL_SIDE, max(photo.size)))
    small.info.clear()
    jpeg = io.BytesIO()
    small.save(jpeg, "JPEG", quality=60, optimize=True)
    return jpeg.getvalue()


def write_review_page(
    path: PathLike, items: Sequence[ReviewItem], thumbnails: Iterable[bytes]
) -> None:
    """`thumbnails` are those of the first items. A photo without one is shown from its file."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_caption.pictures", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    script = environment.get_template("review.js").render()
    pieces = environment.get_template("review.html").generate(
        items=items,
        thumbnails=(base64.b64encode(jpeg).decode() for jpeg in thumbnails),
        # The browser keeps edits under this name, so they outlast writing the page again.
        page_id=hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as page:
        page.writelines(pieces)
