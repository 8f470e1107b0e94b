"""Captions without photos, for `train --text`."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path

from keras_caption.data.readers.annotations import MAX_CAPTION_CHARACTERS, clean_caption
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.text import read_text
from keras_caption.errors import CaptionError


def read_scenes(path: Path, options: Options) -> list[tuple[str, ...]]:
    """The captions of each unseen photo, in the file's order."""
    scenes: dict[str | int, list[str]] = {}
    rows = _rows(read_text(path, options.encoding), path, options)
    for number, (scene, text) in enumerate(rows):
        if 0 < len(caption := clean_caption(text)) <= MAX_CAPTION_CHARACTERS:
            scenes.setdefault(scene.strip() or number, []).append(caption)
    if not scenes:
        raise CaptionError(f"{path} has no captions. Write one on each line.")
    return list(map(tuple, scenes.values()))


def _rows(text: str, path: Path, options: Options) -> list[tuple[str, str]]:
    first, _, rest = text.lstrip().partition("\n")
    separator = max("\t|;,", key=first.count)
    header = [cell.strip(' "').lower() for cell in first.split(separator)]
    wanted = (options.caption_column or "caption").lower()
    if wanted not in header:
        if options.caption_column or path.suffix.lower() in (".csv", ".tsv"):
            raise CaptionError(f"{path} has no column {wanted!r}. Name it with --caption-column.")
        return [("", line) for line in text.split("\n")]
    scene = next((name for name in header if re.match("scene|image|photo|file", name)), "")
    lines, quoting = io.StringIO(rest), csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    rows = csv.DictReader(lines, header, restval="", delimiter=separator, quoting=quoting)
    return [(row.get(scene, ""), row[wanted]) for row in rows]
