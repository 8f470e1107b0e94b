"""One HTML page, with no need of a network, on which captions are read and corrected."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_caption.images.photos import PhotoError, open_photo
from keras_caption.metadata.authorship import Entry
from keras_caption.storage.files import PathLike, is_stream
from keras_caption.storage.outputs import is_marked, mentions
from keras_caption.visualization.drawing import fitted
from keras_caption.visualization.pages import bare_jpeg, in_base64, write_page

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
            image = open_photo(photo, at_least=side)
        except PhotoError:  # Its caption is from an earlier run.
            return b""
        return bare_jpeg(fitted(image, min(side, max(image.size))), quality=60)

    return thumbnail


def write_review_page(
    path: PathLike, items: Sequence[ReviewItem], thumbnails: Iterable[bytes]
) -> None:
    """`thumbnails` are those of the first items. A photo without one is shown from its file."""
    write_page(
        path,
        "review.html",
        "review",
        scripts=("search.js", "review.js"),
        items=list(map(_fields, items)),
        thumbnails=map(in_base64, thumbnails),
        page_id=_page_id(Path(path)),
    )


def _fields(item: ReviewItem) -> list[Any]:
    entry = item.entry
    return [item.name, entry.text, entry.confidence, entry.keywords, str(entry.stamp)]


def _page_id(path: Path) -> str:
    """The name under which a page of version 1 kept its edits: that of the place it was made in."""
    if path.is_file() and not is_stream(path):
        with path.open("rb") as page:
            if found := _PAGE_ID.search(page.read(2**16)):
                return found[1].decode()
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]
