"""Recognising the form of one annotation file."""

from __future__ import annotations

from pathlib import Path

from keras_caption.data.readers.annotations import Annotations
from keras_caption.data.readers.coco import read_coco
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.text import parse_json, read_text
from keras_caption.data.readers.tokens import read_tokens


def read_annotations(path: Path, options: Options) -> Annotations:
    annotations = Annotations(path, options.split)
    text = read_text(path, options.encoding)
    if text.lstrip().startswith("{"):
        read_coco(parse_json(text, path), annotations)
    else:
        read_tokens(text.split("\n"), annotations)
    return annotations
