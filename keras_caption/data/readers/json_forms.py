"""JSON other than COCO's: Karpathy's splits, JSON Lines, lists of records and plain mappings."""

from __future__ import annotations

import posixpath
from typing import Any

from keras_caption.data.readers.annotations import Annotations
from keras_caption.data.readers.coco import is_image_id, read_coco
from keras_caption.data.readers.columns import choose_columns, names_an_image
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.text import NotAnnotations, parse_json
from keras_caption.errors import CaptionError

_RECORDS_SAMPLED = 200


def read_json(document: Any, into: Annotations, options: Options) -> None:
    if isinstance(document, list):
        records = [(f"record {number}", record) for number, record in enumerate(document, 1)]
        _read_records(records, into, options)
    elif not isinstance(document, dict):
        raise NotAnnotations(f"{into.path} holds a single JSON value, not images and captions.")
    elif _is_karpathy(document):
        _read_karpathy(document["images"], into)
    elif "annotations" in document:
        read_coco(document, into)
    elif any(map(names_an_image, document)):
        for name, captions in document.items():
            into.add(f"key {name!r}", name, _texts(captions))
    elif any(isinstance(value, str) and names_an_image(value) for value in document.values()):
        _read_records([("record 1", document)], into, options)
    else:
        raise NotAnnotations(
            f"{into.path} is neither COCO nor Karpathy JSON, nor a list of objects with an image "
            f"and a caption. Its keys are {list(document)!r:.120}."
        )


def read_json_lines(text: str, into: Annotations, options: Options) -> None:
    records = [
        (f"line {number}", parse_json(line, into.path, number))
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    ]
    _read_records(records, into, options)


def _is_karpathy(document: dict[str, Any]) -> bool:
    images = document.get("images")
    return isinstance(images, list) and any(
        isinstance(i, dict) and "sentences" in i for i in images
    )


def _read_karpathy(images: list[Any], into: Annotations) -> None:
    for number, image in enumerate(images, 1):
        if not isinstance(image, dict) or not isinstance(image.get("filename"), str):
            raise CaptionError(
                f'{into.path}: image {number} needs a "filename"; got {image!r:.120}.'
            )
        into.add(
            f"image {number}",
            posixpath.join(_cell(image.get("filepath")), image["filename"]),
            _texts(image.get("sentences")),
            _cell(image.get("split")),
            image["cocoid"] if is_image_id(image.get("cocoid")) else None,
        )


def _read_records(records: list[tuple[str, Any]], into: Annotations, options: Options) -> None:
    objects = [record for _, record in records if isinstance(record, dict)]
    keys = list(dict.fromkeys(key for record in objects for key in record))
    if not keys:
        raise NotAnnotations(f"{into.path} has no JSON objects with an image and a caption.")
    sample = [[_cell(record.get(key)) for key in keys] for record in objects[:_RECORDS_SAMPLED]]
    columns = choose_columns(keys, sample, options, into.path)
    for place, record in records:
        if not isinstance(record, dict):
            into.skip(place, f"Expected an object with an image and a caption: {record!r:.80}")
            continue
        captions = [text for index in columns.captions for text in _texts(record.get(keys[index]))]
        split = "" if columns.split is None else _cell(record.get(keys[columns.split]))
        into.add(place, _cell(record.get(keys[columns.image])), captions, split)


def _texts(value: Any) -> list[str]:
    """The captions in a string, a list of strings, or a list of Karpathy's sentences."""
    texts = []
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, dict):
            each = each.get("raw") or each.get("caption") or _cell(each.get("tokens"))
        if isinstance(each, str):
            texts.append(each)
    return texts


def _cell(value: Any) -> str:
    return str(value) if is_image_id(value) else " ".join(_texts(value))
