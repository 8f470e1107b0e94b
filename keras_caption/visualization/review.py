"""One HTML page, with no need of a network, on which captions are read and corrected."""

from __future__ import annotations

import base64
import hashlib
import io
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from PIL import Image

from keras_caption.files import PathLike, atomic_path, is_stream
from keras_caption.images.photos import PhotoError, open_photo
from keras_caption.metadata.authorship import Entry
from keras_caption.outputs import is_marked, marker, mentions
from keras_caption.visualization.drawing import fitted

# About 60 MB. The page shows later photos from their own files.
MOST_THUMBNAILS = 5000

_THUMBNAIL_SIDE = 280
_LARGEST_SIDE = 1200
_SHOWN_BY_BROWSERS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".avif")
_PAGE_ID = re.compile(rb'<body data-page="(\w+)"')

is_review_page = is_marked("review", unmarked=mentions(b'content="keras-caption review 1">'))


class ReviewItem(NamedTuple):
    name: str  # the photo's path from the page
    entry: Entry  # with its stamp


def thumbnailer(photos: Sequence[Path]) -> Callable[[Path], bytes]:
    """A browser cannot enlarge a HEIC, TIFF or raw file, so those share the room that is left."""
    others = sum(photo.suffix.lower() not in _SHOWN_BY_BROWSERS for photo in photos)
    room = 1 + (MOST_THUMBNAILS - len(photos)) / max(others, 1)
    large = min(_LARGEST_SIDE, int(_THUMBNAIL_SIDE * math.sqrt(room)))

    def thumbnail(photo: Path) -> bytes:
        side = _THUMBNAIL_SIDE if photo.suffix.lower() in _SHOWN_BY_BROWSERS else large
        try:
            return _jpeg(open_photo(photo, at_least=side), side)
        except PhotoError:  # Its caption is from an earlier run.
            return b""

    return thumbnail


def write_review_page(
    path: PathLike, items: Sequence[ReviewItem], thumbnails: Iterable[bytes]
) -> None:
    """`thumbnails` are those of the first items. A photo without one is shown from its file."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_caption.visualization", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    script = "\n".join(
        environment.get_template(name).render() for name in ("search.js", "review.js")
    )
    pieces = environment.get_template("review.html").generate(
        marker=marker("review"),
        items=list(map(_fields, items)),
        thumbnails=(base64.b64encode(jpeg).decode() for jpeg in thumbnails),
        page_id=_page_id(Path(path)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as page:
        page.writelines(pieces)


def _fields(item: ReviewItem) -> list[Any]:
    entry = item.entry
    return [item.name, entry.text, entry.confidence, entry.keywords, str(entry.stamp)]


def _jpeg(photo: Image.Image, side: int) -> bytes:
    small = fitted(photo, min(side, max(photo.size)))
    small.info.clear()
    jpeg = io.BytesIO()
    small.save(jpeg, "JPEG", quality=60, optimize=True)
    return jpeg.getvalue()


def _page_id(path: Path) -> str:
    """The name under which a page of version 1 kept its edits: that of the place it was made in."""
    if path.is_file() and not is_stream(path):
        with path.open("rb") as page:
            if found := _PAGE_ID.search(page.read(2**16)):
                return found[1].decode()
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]
