"""Finding the collections of records in a JSON document, wherever they lie."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_caption.data.readers.formats.json_records import Flattener, as_rows
from keras_caption.data.readers.formats.json_text import MAX_DEPTH, Lines, too_deep
from keras_caption.data.readers.names import KEY, VALUE, column, is_split_field, split_within
from keras_caption.data.readers.records import Cells, Record, Table
from keras_caption.data.readers.values import names_a_photo

# What COCO files say about themselves, in records whose ids could pass for photos' names.
_ABOUT_THE_FILE = ("info", "licenses", "categories")
_MOST_SECTIONS = 20

_Entries = Iterable[tuple[str, Any]]


def json_tables(document: Any, path: Path) -> list[Table]:
    flattener, tables = Flattener(path), []
    for keys, entries, shared in _collections(document, (), {}, path):
        records = [
            Record(place, shared | cells if shared else cells)
            for place, entry in entries
            for cells in flattener.records(entry)
        ]
        tables.append(Table(path, records, ".".join(keys)))
    return tables


def _collections(
    node: Any, keys: tuple[str, ...], shared: Cells, path: Path
) -> Iterator[tuple[tuple[str, ...], _Entries, Cells]]:
    """Each collection's keys, its entries with their places, and the split named above it."""
    if len(keys) > MAX_DEPTH:
        raise too_deep(path)
    if not node or not isinstance(node, dict | list):
        return
    if (entries := _entries(node, keys[-1] if keys else VALUE)) is not None:
        yield keys, entries, shared
        return
    assert isinstance(node, dict)
    named = {key: (v,) for key, v in node.items() if is_split_field(key) and isinstance(v, str)}
    for key, child in node.items():
        if key not in _ABOUT_THE_FILE:
            yield from _collections(child, (*keys, key), {**shared, **named}, path)


def _entries(node: dict[str, Any] | list[Any], name: str) -> _Entries | None:
    """The records of a collection, or None for an object that only has sections."""
    if isinstance(node, Lines):
        return ((f"line {line}", _named(value)) for line, value in node.items())
    if isinstance(node, list):
        return ((f"record {number}", _named(value)) for number, value in enumerate(node, 1))
    if _is_divided_by_split(node):
        return None
    if rows := as_rows(node):
        return _entries(rows, name)
    if _is_one_record(node):
        return [("record 1", node)]
    if _has_data_as_keys(node):
        return ((f"key {key!r:.80}", _keyed(key, value, name)) for key, value in node.items())
    return None


def _named(value: Any) -> Any:
    """A row such as `["a.jpg", "a dog"]` as an object."""
    if isinstance(value, list) and value and not isinstance(value[0], dict):
        return {column(number): cell for number, cell in enumerate(value, 1)}
    return value


def _keyed(key: str, value: Any, name: str) -> dict[str, Any]:
    if isinstance(value, dict) and not all(map(str.isdecimal, value)):
        return {KEY: key, **value}
    texts = list(value.values()) if isinstance(value, dict) else value
    return {KEY: key, VALUE if split_within(name) else name: texts}


def _is_divided_by_split(node: dict[str, Any]) -> bool:
    if len(node) > _MOST_SECTIONS or any(map(names_a_photo, node)):
        return False
    # Ids such as `train_0001` repeat their split, and sections do not.
    splits = [split_within(key) for key, value in node.items() if isinstance(value, dict | list)]
    named = list(filter(None, splits))
    return bool(named) and len(set(named)) >= min(len(named), 3)


def _is_one_record(node: dict[str, Any]) -> bool:
    photos = sum(map(names_a_photo, node.values()))
    has_sections = any(map(_holds_photos, node.values()))
    return 0 < photos < len(node) <= 10 * _MOST_SECTIONS and not has_sections


def _has_data_as_keys(node: dict[str, Any]) -> bool:
    """Whether the keys are names or ids of photos, and not names of sections."""
    if len(node) > _MOST_SECTIONS or any(map(names_a_photo, node)):
        return True
    values = list(node.values())
    if any(isinstance(value, dict) and _holds_photos(value) for value in values):
        return False
    return (
        all(any(map(str.isdigit, key)) for key in node)
        or all(map(_is_texts, values))
        or (len(node) > 1 and all(_has_keys_of(values[0], value) for value in values))
    )


def _holds_photos(value: Any) -> bool:
    """Whether a value is keyed by photos, or lists records that name one."""
    if isinstance(value, dict):
        return any(map(names_a_photo, itertools.islice(value, _MOST_SECTIONS)))
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(map(names_a_photo, first.values()))


def _is_texts(value: Any) -> bool:
    texts = value if isinstance(value, list) else [value]
    return all(isinstance(text, str | None) for text in texts)


def _has_keys_of(first: Any, other: Any) -> bool:
    if isinstance(first, list) and isinstance(other, list) and first and other:
        if _holds_photos(first) or any("id" in key.lower() for key in _keys(first[0])):
            return False
        first, other = first[0], other[0]
    return bool(_keys(first)) and _keys(first) == _keys(other)


def _keys(value: Any) -> set[str]:
    return set(value) if isinstance(value, dict) else set()
