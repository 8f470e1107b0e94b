"""Putting a library's captions on the page of `--report`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from keras_caption.captions import Caption
from keras_caption.data.images import PhotoError, open_photo
from keras_caption.files import PathLike
from keras_caption.pictures.review import THUMBNAIL_SIDE, ReviewItem, thumbnail, write_review_page
from keras_caption.workflows.library.names import PhotoNames
from keras_caption.workflows.library.pipeline import decoded

# About 60 MB. The page shows later photos from their own files.
MOST_THUMBNAILS = 5000


def write_review(path: PathLike, captions: Mapping[Path, Caption]) -> None:
    """Least confident first. Where a model has no confidence, its score decides."""

    def doubt(photo: Path) -> tuple[bool, float]:
        caption = captions[photo]
        return (True, caption.score) if caption.confidence is None else (False, caption.confidence)

    names, photos = PhotoNames(path), sorted(captions, key=doubt)
    items = [ReviewItem(names.name(p), captions[p].text, captions[p].confidence) for p in photos]
    embedded = photos[:MOST_THUMBNAILS]
    with closing(decoded(_thumbnail, embedded)) as thumbnails:
        shown = tqdm(thumbnails, "Thumbnails", len(embedded), False, unit="photo", disable=None)
        write_review_page(path, items, shown)


def _thumbnail(photo: Path) -> bytes:
    try:
        return thumbnail(open_photo(photo, at_least=THUMBNAIL_SIDE))
    except PhotoError:  # Its caption is from an earlier run.
        return b""
