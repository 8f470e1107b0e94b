"""One self-contained HTML page with the scores and a gallery of the captioned photos."""

from __future__ import annotations

import base64
import hashlib
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
import numpy as np
from PIL import Image

from keras_caption.files import PathLike, atomic_path
from keras_caption.metrics.table import score_rows
from keras_caption.pictures.maps import fitted, relative_maps

_THUMBNAIL_SIDE = 300


@dataclass(frozen=True, eq=False)
class ReportItem:
    """One image. `score` is its CIDEr on coco-caption's scale.

    `words` concatenate to the caption, each with its own leading space if it has one, and
    `attention` is `[words, rows, columns]`.
    """

    name: str
    photo: Image.Image
    caption: str
    references: Sequence[str]
    score: float
    words: Sequence[str] = ()
    attention: np.ndarray | None = None


@dataclass(frozen=True)
class _Card:
    """What the page keeps of an item. The thumbnail and each word's map are in base64."""

    name: str
    thumbnail: str
    size: tuple[int, int]
    caption: str
    references: Sequence[str]
    score: float
    word_maps: list[tuple[str, str]]
    grid_columns: int


def write_report(
    path: PathLike, *, title: str, scores: Mapping[str, float | None], items: Iterable[ReportItem]
) -> None:
    """Writes the page. `items` is read once, and only a thumbnail of each photo is kept."""
    cards = sorted(map(_card, items), key=lambda card: card.score, reverse=True)
    script = _resource("report.js")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    pieces = environment.from_string(_resource("report.html")).generate(
        title=title,
        scores=score_rows(scores),
        cards=cards,
        style=_resource("report.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
    # "replace" is for file names that are not valid Unicode.
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace") as page,
    ):
        page.writelines(pieces)


def _card(item: ReportItem) -> _Card:
    thumbnail = fitted(item.photo, min(_THUMBNAIL_SIDE, max(item.photo.size)))
    thumbnail.info.clear()  # A shared report should not carry the photos' comments.
    jpeg = io.BytesIO()
    thumbnail.save(jpeg, "JPEG", quality=70, optimize=True)
    word_maps, grid_columns = [], 0
    if item.attention is not None:
        grids = np.round(255 * relative_maps(item.attention, item.words)).astype(np.uint8)
        word_maps = [
            (word, _base64(grid.tobytes())) for word, grid in zip(item.words, grids, strict=True)
        ]
        grid_columns = grids.shape[2]
    return _Card(
        name=item.name,
        thumbnail=_base64(jpeg.getvalue()),
        size=thumbnail.size,
        caption=item.caption,
        references=item.references,
        score=item.score,
        word_maps=word_maps,
        grid_columns=grid_columns,
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _resource(name: str) -> str:
    return resources.files("keras_caption.pictures").joinpath(name).read_text(encoding="utf-8")
