"""Captions that are spread over files: one file for each photo, or one line for each."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from keras_caption.data.manifest import Skipped
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.formats.json_records import Flattener
from keras_caption.data.readers.formats.json_text import Lines, parse_json
from keras_caption.data.readers.names import split_named
from keras_caption.data.readers.records import Cells, NotAnnotations, Record, Table, merged
from keras_caption.data.readers.text import read_text
from keras_caption.errors import CaptionError

PHOTO_FIELD = "image"
TEXT_SIDECARS = (".txt", ".caption", ".captions", ".cap")


def sidecar_table(folder: Path, files: Mapping[str, Sequence[Path]], options: Options) -> Table:
    """A record for each photo's name. A text file is a field named by its suffix."""
    records, skipped = [], []
    for name, paths in files.items():
        try:
            cells = merged(_sidecar(path, options) for path in paths)
        except CaptionError as error:
            if isinstance(error, NotAnnotations) or paths[0].suffix.lower() == ".json":
                skipped.append(Skipped(name, str(error).removeprefix(f"{folder}{os.sep}")))
                continue
            raise
        records.append(Record(paths[0].name, cells | {PHOTO_FIELD: (name,)}))
    parts = [path for paths in files.values() for path in paths]
    return Table(folder, records, skipped=skipped, parts=parts)


def parallel_table(names: Path, texts: Sequence[Path], options: Options) -> Table | None:
    """Line N of each text file describes the photo on line N of `names`, as in Multi30k."""
    photos = _lines(names, options)
    columns = {_field(path): _lines(path, options) for path in texts}
    if not (aligned := {name: rows for name, rows in columns.items() if len(rows) == len(photos)}):
        return None
    parts = [names, *(path for path in texts if _field(path) in aligned)]
    aligned[PHOTO_FIELD] = photos
    records = [
        Record(f"line {index + 1}", {name: (rows[index],) for name, rows in aligned.items()})
        for index in range(len(photos))
    ]
    return Table(names, records, parts=parts)


def _sidecar(path: Path, options: Options) -> Cells:
    text = read_text(path, options.encoding)
    if path.suffix.lower() != ".json":
        return {path.suffix.lower(): tuple(text.split("\n"))}
    document = parse_json(text, path)
    return merged(Flattener(path).records(_whole(document)))


def _whole(document: object) -> object:
    return list(document.values()) if isinstance(document, Lines) else document


def _lines(path: Path, options: Options) -> list[str]:
    try:
        return read_text(path, options.encoding).rstrip().split("\n")
    except NotAnnotations:
        return []


def _field(path: Path) -> str:
    """`de` for `val.de`, so that one --caption-column serves every split."""
    parts = re.split(r"[._-]", path.name.removesuffix(".txt"))
    return ".".join(part for part in parts if not split_named(part)) or path.name
