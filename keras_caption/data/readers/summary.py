"""Telling the user what was understood."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence

from keras_caption.data.readers.annotations import Annotations, Item
from keras_caption.data.readers.fields.evidence import label

logger = logging.getLogger(__name__)

_SHOWN = 6


def log_summary(tables: Sequence[Annotations], items: Sequence[Item]) -> None:
    """Logs the files and fields that were read, a caption of each, and the splits' origins."""
    for each in tables[:_SHOWN]:
        logger.info("Read %s", described(each))
    if tables[_SHOWN:]:
        logger.info("Read %d more tables.", len(tables) - _SHOWN)
    origins = Counter(f"{item.split} from {item.split_origin}" for item in items if item.split)
    if shown := [f"{count:,} {origin}" for origin, count in origins.most_common(_SHOWN)]:
        logger.info("Splits: %s%s.", "; ".join(shown), "; ..." * (len(origins) > _SHOWN))


def described(annotations: Annotations) -> str:
    fields = annotations.captions.fields
    captions = ", ".join(map(label, fields[:_SHOWN])) + ", ..." * (len(fields) > _SHOWN)
    if annotations.table.path.is_dir():
        text = f"{annotations.table}: captions from {captions} of a file for each photo."
    else:
        photos = " in ".join(label(name) for name in annotations.photo if name)
        text = f"{annotations.table}: photos from {photos}, captions from {captions}."
    if item := next((item for item in annotations.items if item.path), None):
        text += f"\n    {item.name!r:.80} shows {item.captions[0]!r:.120}"
    return text
