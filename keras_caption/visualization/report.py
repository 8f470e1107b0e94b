"""One self-contained HTML page with the scores and a gallery of the captioned photos."""

from __future__ import annotations

import base64
import hashlib
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_caption.files import PathLike, atomic_path
from keras_caption.metrics.formatting import comparison_rows, invented_words, score_rows
from keras_caption.outputs import is_marked, marker, mentions
from keras_caption.visualization.attention import relative_maps
from keras_caption.visualization.drawing import fitted

_THUMBNAIL_SIDE = 300

is_report = is_marked(
    "report",
    unmarked=mentions(b'"utf-8">\n<meta http-equiv', b"'none'; img-src data:;", b"#scores dd {"),
)


@dataclass(frozen=True)
class Scored:
    """A caption, its CIDEr on coco-caption's scale, and its words that no reference supports."""

    caption: str
    score: float
    confidence: float | None = None
    invented: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class ReportItem:
    """One image, with the fields of `Scored`. In a comparison, `against` is the other model's.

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
    confidence: float | None = None
    invented: Sequence[str] = ()
    against: Scored | None = None


@dataclass(frozen=True)
class _Card:
    """What the page keeps of an item. The thumbnail and each word's map are in base64."""

    name: str
    thumbnail: str
    size: tuple[int, int]
    own: Scored
    against: Scored | None
    references: Sequence[str]
    word_maps: list[tuple[str, str]]
    grid_columns: int


def write_report(
    path: PathLike,
    *,
    title: str,
    scores: Mapping[str, Any],
    items: Iterable[ReportItem],
    warnings: Sequence[str] = (),
    names: Sequence[str] = (),
) -> None:
    """Writes the page. `items` is read once, and only a thumbnail of each photo is kept.

    If `scores` has `against`, the page compares the two models that `names` names.
    """
    cards, against = list(map(_card, items)), scores.get("against")
    script = _resource("search.js") + _resource("report.js")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_resource),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    pieces = environment.get_template("comparison.html" if against else "report.html").generate(
        marker=marker("report"),
        title=title,
        scores=scores,
        rows=comparison_rows(scores) if against else score_rows(scores),
        invented_words=invented_words,
        warnings=warnings,
        names=names,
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
        own=Scored(item.caption, item.score, item.confidence, item.invented),
        against=item.against,
        references=item.references,
        word_maps=word_maps,
        grid_columns=grid_columns,
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _resource(name: str) -> str:
    return resources.files("keras_caption.visualization").joinpath(name).read_text(encoding="utf-8")
