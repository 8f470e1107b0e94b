"""Captions that are kept one photo at a time: in a file beside it, or in its metadata."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import regex

from keras_caption.errors import CaptionError
from keras_caption.metadata.descriptions import persons_caption, takeout_files, xmp_sidecars
from keras_caption.readers.cells import Flattener
from keras_caption.readers.json_tables import parse_json
from keras_caption.readers.schema import Cells, Options, Record, Table, merged
from keras_caption.readers.text import read_text
from keras_caption.storage.manifest import Skipped

logger = logging.getLogger(__name__)

PHOTO_FIELD = "image"
EMBEDDED_FIELD = "embedded.description"
TEXT_SUFFIXES = (".txt", ".caption", ".captions", ".cap")

_TAKEOUT = re.compile(rb'[^"\[]*"title":.*"(photoTakenTime|imageViews)":', re.DOTALL)
_TAKEOUT_BYTES = 4096
# A heading, a line that leads to others, a list after a sentence, or the start of a wrapper.
_MARKUP = regex.compile(
    r"^(#+ |\*\*)|:\**\n|\A[^-*•].*\n\s*[-*•] |\A([{\[]$|<(div|p|h\d|html|think)\b|```)"
    r"|\A(?i:user|system|question)(:|$)",
    regex.MULTILINE,
)
# A sentence that fills its line, goes on in the next and ends with the file.
_WRAPPED = regex.compile(r"\p{Lu}.{50,}[\p{Ll},]\n\p{Ll}(?s:.*)[.!?]\Z")
_SECOND_SENTENCE = regex.compile(r"[\p{Ll}\p{M}]{3}[.!?]\p{Zs}+\p{Lu}|。\w")


def sidecar_table(folder: Path, files: Mapping[str, Sequence[Path]], options: Options) -> Table:
    """A record for each photo's name."""
    records, skipped = [], []
    for name, paths in files.items():
        try:
            cells = merged(file_cells(read_text(p, options.encoding), p, p.suffix) for p in paths)
        except CaptionError as error:
            skipped.append(Skipped(name, str(error).removeprefix(f"{folder}{os.sep}")))
            continue
        records.append(Record(paths[0].name, cells | {PHOTO_FIELD: (name,)}))
    parts = [path for paths in files.values() for path in paths]
    kind = "json" if parts[0].suffix.lower() == ".json" else ""
    table = Table(folder, records, kind, skipped=skipped, parts=parts, photo_field=PHOTO_FIELD)
    join_paragraphs(table, options)
    return table


def embedded_table(folder: Path, photos: Sequence[str]) -> Table:
    """What people wrote in their photo manager, as the photo library finds it."""
    records, parts = [], []
    for name in photos:
        if caption := persons_caption(photo := folder / name):
            records.append(Record(name, {PHOTO_FIELD: (name,), EMBEDDED_FIELD: (caption,)}))
            parts += [*xmp_sidecars(photo), *takeout_files(photo)]
    return Table(folder, records, parts=parts, photo_field=PHOTO_FIELD)


def is_takeout(path: Path) -> bool:
    """Whether it is Google Takeout's file for one photo or video. Its `title` may name another."""
    if path.suffix.lower() != ".json":
        return False
    with path.open("rb") as file:
        return ".supplemental-metadata" in path.name or bool(
            _TAKEOUT.match(file.read(_TAKEOUT_BYTES))
        )


def file_cells(text: str, path: Path, ending: str) -> Cells:
    """The fields of a JSON file, or the lines of a text file as a field named by its ending."""
    if path.suffix.lower() != ".json":
        return {ending.lower(): tuple(text.strip().split("\n"))}
    flattener, values = Flattener(path), parse_json(text, path).values()
    return merged(record.cells for value in values for record in flattener.records("", value))


def join_paragraphs(table: Table, options: Options) -> None:
    """A text file has a caption on each line, unless it is one caption of several paragraphs."""
    files = [
        (record.cells, name, "\n".join(map(str.strip, record.texts(name))))
        for record in table.records
        for name, lines in record.cells.items()
        if name.startswith(".") and len(lines) > 1
    ]
    if not files or options.text_files == "lines":
        return
    is_wrapped = 2 * sum(bool(_WRAPPED.match(text)) for _, _, text in files) > len(files)
    if options.text_files is None and not is_wrapped:
        files = [file for file in files if "\n\n" in file[2] or _MARKUP.search(file[2])]
        prose = sum(bool(_MARKUP.search(t) or _SECOND_SENTENCE.search(t)) for _, _, t in files)
        if not prose or 2 * prose < len(files):
            logger.log(
                logging.WARNING if files else logging.INFO,
                "Each line of a text file in %s is read as a caption. If a file is one caption, "
                "add --text-files whole.",
                table,
            )
            return
    if options.text_files is None:
        logger.warning(
            "%d text files in %s have paragraphs, so each is read as one caption. If each line is "
            "a caption, add --text-files lines.",
            *(len(files), table),
        )
    for cells, name, text in files:
        cells[name] = (text,)
