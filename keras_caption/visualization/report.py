"""One self-contained HTML page with the scores and a gallery of the captioned photos."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_caption.metrics.formatting import comparison_rows, invented_words, score_rows
from keras_caption.metrics.scorecard import FAULTS
from keras_caption.storage.files import PathLike
from keras_caption.storage.outputs import is_marked
from keras_caption.visualization.attention import relative_maps
from keras_caption.visualization.drawing import fitted
from keras_caption.visualization.pages import bare_jpeg, in_base64, resource, write_page

_THUMBNAIL_SIDE = 300

is_report = is_marked("report")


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


class _Group(NamedTuple):
    title: str
    better: str  # the sign of a difference that is a gain
    rows: Sequence[Sequence[str]]


def write_report(
    path: PathLike,
    *,
    title: str,
    scores: Mapping[str, Any],
    items: Iterable[ReportItem],
    warnings: Sequence[str] = (),
    names: Sequence[str] = (),
    cider_interval: tuple[float, float] | None = None,
) -> None:
    """Writes the page. `items` is read once, and only a thumbnail of each photo is kept.

    If `scores` has `against`, the page compares the two models that `names` names.
    """
    cards, against = list(map(_card, items)), scores.get("against")
    write_page(
        path,
        "comparison.html" if against else "report.html",
        "report",
        scripts=("search.js", "report.js"),
        title=title,
        scores=scores,
        groups=_groups(scores),
        cider_interval=cider_interval,
        invented_words=invented_words,
        warnings=warnings,
        names=names,
        cards=cards,
        style=resource("report.css"),
    )


def _groups(scores: Mapping[str, Any]) -> list[_Group]:
    """The figures, apart by whether more of them is good or bad."""
    rows = comparison_rows if scores.get("against") else score_rows
    faults = {key: value for key, value in scores.items() if key in FAULTS or key == "against"}
    others = {key: value for key, value in scores.items() if key not in FAULTS}
    groups = [
        _Group("Scores, times 100: higher is better", "+", rows(others)),
        _Group("Faults, in percent of the captions: lower is better", "-", rows(faults)),
    ]
    return [group for group in groups if group.rows]


def _card(item: ReportItem) -> _Card:
    thumbnail = fitted(item.photo, min(_THUMBNAIL_SIDE, max(item.photo.size)))
    word_maps, grid_columns = [], 0
    if item.attention is not None:
        grids = np.round(255 * relative_maps(item.attention, item.words)).astype(np.uint8)
        word_maps = [
            (word, in_base64(grid.tobytes())) for word, grid in zip(item.words, grids, strict=True)
        ]
        grid_columns = grids.shape[2]
    return _Card(
        name=item.name,
        thumbnail=in_base64(bare_jpeg(thumbnail, quality=70)),
        size=thumbnail.size,
        own=Scored(item.caption, item.score, item.confidence, item.invented),
        against=item.against,
        references=item.references,
        word_maps=word_maps,
        grid_columns=grid_columns,
    )
