"""Recognising the form of one annotation file by its content."""

from __future__ import annotations

import re
from pathlib import Path

from keras_caption.data.images import is_image_name
from keras_caption.data.readers.annotations import Annotations
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.json_forms import read_json, read_json_lines
from keras_caption.data.readers.table import Layout, find_layout, read_table
from keras_caption.data.readers.text import NotAnnotations, parse_json, read_text
from keras_caption.data.readers.tokens import has_numbered_lines, has_unnumbered_lines, read_tokens

SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")

_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{"\]])')
_JSON_LINES = re.compile(r"\s*\{.*\}\s*\n\s*\{")


def read_annotations(path: Path, options: Options) -> Annotations:
    suffix = path.suffix.lower()
    if suffix in SPREADSHEET_SUFFIXES:
        raise NotAnnotations(f"{path} is not a text table. Save or export it as CSV.")
    if is_image_name(path.name):
        raise NotAnnotations(f"{path} is a photo. Give a folder or the file with the captions.")
    annotations = Annotations(path, options.split)
    text = read_text(path, options.encoding)
    if not text.strip():
        raise NotAnnotations(f"{path} is empty. Add a row for each caption.")
    if (suffix == ".jsonl" and not text.lstrip().startswith("[")) or _JSON_LINES.match(text):
        read_json_lines(text, annotations, options)
    elif suffix == ".json" or _JSON.match(text):
        read_json(parse_json(text, path), annotations, options)
    else:
        _read_lines(text, annotations, options)
    return annotations


def _read_lines(text: str, into: Annotations, options: Options) -> None:
    lines = text.split("\n")
    layout = find_layout(text, options)
    if has_numbered_lines(lines) and not (layout and _is_more_than_tokens(layout)):
        read_tokens(lines, into)
    elif layout:
        read_table(text, layout, into, options)
    elif has_unnumbered_lines(lines):
        read_tokens(lines, into)
    else:
        first = next(line for line in lines if line.strip())
        raise NotAnnotations(
            f"{into.path} has no image and caption columns; it begins {first!r:.80}. Give it the "
            "header `image,caption`, or name its own with --image-column and --caption-column."
        )


def _is_more_than_tokens(layout: Layout) -> bool:
    """Whether a file with names such as `a.jpg#0` has a header or a third column."""
    has_third_column = all(any(map(str.strip, row[2:])) for row in layout.sample)
    return bool(layout.header) or (layout.separator == "\t" and has_third_column)
