"""`caption --report`: one HTML file of photos and their captions, to look at and send to others."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from keras_caption.images.photos import PhotoError, open_photo
from keras_caption.library.pipeline import decoded
from keras_caption.storage.files import PathLike
from keras_caption.storage.outputs import is_marked, mentions
from keras_caption.visualization.pages import bare_jpeg, in_base64, write_page

MOST_THUMBNAILS = 5000  # about 60 MB

_THUMBNAIL_SIDE = 320
_KIND = "review"
_has_marker = is_marked(_KIND)
_is_version_1 = mentions(b'content="keras-caption review 1">')


class Row(NamedTuple):
    photo: Path
    caption: str
    keywords: Sequence[str] = ()
    confidence: float | None = None
    by_person: bool = False


def is_report(path: Path) -> bool:
    """An earlier release's counts too, as Firefox shows its edits only to a page at its path."""
    return _has_marker(path) or _is_version_1(path)


def write_report(path: PathLike, rows: Sequence[Row]) -> None:
    """Shows the rows in their order, and the first `MOST_THUMBNAILS` with their pictures."""
    photos = [row.photo for row in rows]
    pictured = photos[:MOST_THUMBNAILS]
    with closing(decoded(_thumbnail, pictured)) as thumbnails:
        write_page(
            path,
            "report_page.html",
            _KIND,
            scripts=("search.js", "report_page.js"),
            folder=Path(__file__).parent,
            rows=[[name, *row[1:]] for name, row in zip(_names(photos), rows, strict=True)],
            pictured=len(pictured),
            thumbnails=tqdm(
                thumbnails, "Thumbnails", len(pictured), False, unit="photo", disable=None
            ),
        )


def _names(photos: Sequence[Path]) -> list[str]:
    """Paths from the folder that holds them all, which tell a reader nothing about the machine."""
    paths = [Path(os.path.normpath(photo.absolute())) for photo in photos]
    shared = Path(os.path.commonpath([path.parent for path in paths] or [Path()]))
    if shared in Path.home().parents:  # From there, they would hold the user's name.
        return [path.name for path in paths]
    return [path.relative_to(shared).as_posix() for path in paths]


def _thumbnail(photo: Path) -> str:
    try:
        image = open_photo(photo, at_least=_THUMBNAIL_SIDE)
    except PhotoError:  # Its caption is from an earlier run.
        return ""
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return in_base64(bare_jpeg(image, quality=60))
