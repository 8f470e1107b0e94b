"""Captions without photos, for `train --text`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from keras_caption.data.readers.annotations import CaptionReader
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.fields.caption import choose_captions
from keras_caption.data.readers.fields.evidence import Field, label, sample_fields
from keras_caption.data.readers.fields.photo import photo_by_name
from keras_caption.data.readers.fields.split import choose_split
from keras_caption.data.readers.formats.files import read_tables
from keras_caption.data.readers.names import KEY, leaf, split_within
from keras_caption.data.readers.records import NotAnnotations, Table, collector_paused
from keras_caption.data.readers.values import is_missing, without_number
from keras_caption.errors import CaptionError

logger = logging.getLogger(__name__)


@collector_paused()
def read_scenes(path: Path, options: Options) -> list[tuple[str, ...]]:
    """The captions of each unseen photo, in the file's order."""
    scenes, problems = [], []
    for table in read_tables(path, options, photos=False):
        try:
            scenes += _scenes(table, options)
        except NotAnnotations as error:
            problems.append(str(error))
    if not scenes:
        raise CaptionError(problems[0] if problems else f"{path} has no captions to train on.")
    return scenes


def _scenes(table: Table, options: Options) -> list[tuple[str, ...]]:
    fields = sample_fields(table)
    scene = table.id_field or _scene_field(fields)
    split = choose_split(fields, scene)
    chosen = choose_captions(table, fields, [scene, *split.fields], options.caption_column).fields
    reader = CaptionReader(table, chosen)
    # A file that the user names is wanted whatever it is called, but its parts keep their splits.
    section = split_within(table.name)
    scenes: dict[str | int, list[str]] = {}
    held_out = unusable = 0
    for number, record in enumerate(table.records):
        if ((split.fields and split.of(record, table)) or section) in ("val", "test"):
            held_out += 1
            continue
        captions, problems = reader.read(record)
        unusable += len(problems)
        if captions:
            name = without_number(record.text(scene))
            scenes.setdefault(number if is_missing(name) else name, []).extend(captions)
    if scenes:
        grouped = f", scenes from {label(scene)}" if scene else ""
        first = next(iter(scenes.values()))[0]
        logger.info(
            "Read %s: captions from %s%s.\n    %.120r", table, label(chosen[0]), grouped, first
        )
    if held_out:
        logger.warning("Left out %d records of %s that are for val or test.", held_out, table)
    if unusable:
        logger.warning("Left out %d empty, rejected or over-long captions of %s.", unusable, table)
    return list(map(tuple, scenes.values()))


def _scene_field(fields: Sequence[Field]) -> str | None:
    named = [field for field in fields if leaf(field.name) in ("scene", "sceneid")]
    found = named or photo_by_name(fields) or [field for field in fields if field.name == KEY]
    return found[0].name if found else None
