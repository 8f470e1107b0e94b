"""The two files that `score` compares. Neither needs photos."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from pathlib import Path

from keras_caption.data.images import is_image_name
from keras_caption.data.readers import values
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.fields.caption import choose_captions
from keras_caption.data.readers.fields.evidence import Field, listed, sample_fields
from keras_caption.data.readers.fields.photo import photo_by_name
from keras_caption.data.readers.formats.files import read_tables
from keras_caption.data.readers.names import PhotoName, photo_name
from keras_caption.data.readers.photos import clean_name
from keras_caption.data.readers.records import NotAnnotations, Record, Table
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike

_ORDER = "The results come first and the references second."
_RESULT = '{"image_id": 42, "caption": "a dog"}'


def read_results(path: PathLike, encoding: str | None = None) -> dict[str, str]:
    """The one caption of each image, which may be empty, by its id or name."""
    results: dict[str, str] = {}
    tables = read_tables(Path(path), Options(encoding=encoding))
    if any(table.name == "annotations" for table in tables):
        raise CaptionError(f"{path} has the form of COCO's references. {_ORDER}")
    for record, (image, *_), captions in _entries(tables, None):
        if not captions:
            raise CaptionError(f"{path}, {record.place}: a result must look like {_RESULT}.")
        if image in results or len(captions) > 1:
            raise CaptionError(
                f"{path}, {record.place}: this is a second caption for image {image:.80}. Keep one "
                f"caption an image. {_ORDER}"
            )
        results[image] = values.unguarded(captions[0])
    return results


def read_references(
    path: PathLike, encoding: str | None = None, caption_column: str | None = None
) -> References:
    references = References()
    tables = read_tables(Path(path), Options(encoding=encoding))
    for record, names, captions in _entries(tables, caption_column):
        if not any(values.rejects(field, record.text(field)) for field in record.cells):
            references.add(
                names, [text for text in captions if not values.is_missing(text.strip())]
            )
    return references


class References:
    """Captions by an image's id, or by a form of its file's name that no other image has."""

    def __init__(self) -> None:
        self._captions: dict[str, list[str]] = {}
        self._owners: dict[str, set[str]] = {}

    def add(self, names: list[str], captions: list[str]) -> None:
        self._captions.setdefault(names[0], []).extend(captions)
        for form in (form for name in names for form in _forms(name)):
            self._owners.setdefault(form, set()).add(names[0])

    def of(self, image: str) -> list[str]:
        if image in self._captions:
            return self._captions[image]
        owners = next(filter(None, map(self._owners.get, _forms(image))), set())
        return self._captions[next(iter(owners))] if len(owners) == 1 else []


def _forms(name: str) -> list[str]:
    path = clean_name(name)
    base = posixpath.basename(path)
    return [path, base, posixpath.splitext(base)[0] if is_image_name(base) else base]


def _entries(
    tables: list[Table], caption_column: str | None
) -> Iterator[tuple[Record, list[str], list[str]]]:
    """Each record with its image's id and names, and its captions as they are written."""
    problems = []
    for table in tables:
        fields = sample_fields(table)
        try:
            naming = _naming_fields(table, fields)
            chosen = choose_captions(table, fields, naming, caption_column).fields
        except NotAnnotations as error:
            problems.append(str(error))
            continue
        for record in table.records:
            if not (names := [values.without_number(n) for n in map(record.text, naming) if n]):
                raise CaptionError(f"{table}, {record.place}: it needs its {naming[0]!r}. Add it.")
            yield record, names, [text for field in chosen for text in record.texts(field)]
    if len(problems) == len(tables):
        raise CaptionError(problems[0])


def _naming_fields(table: Table, fields: list[Field]) -> list[str]:
    """The fields that say which image is meant, its id first."""
    ranked = sorted(fields, key=lambda field: photo_name(field.name))
    ids = [field for field in fields if photo_name(field.name) == PhotoName.PHOTO_ID]
    ids.sort(key=lambda field: (field.name != table.id_field, field.name != "cocoid"))
    weak = [field for field in ranked if photo_name(field.name) < PhotoName.OTHER]
    if naming := (ids[:1] + photo_by_name(fields)[:1]) or weak[:1]:
        return [field.name for field in naming]
    raise NotAnnotations(
        f"{table} names no image among {listed(fields)}. Write each entry like {_RESULT}."
    )
