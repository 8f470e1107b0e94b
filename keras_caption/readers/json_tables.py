"""JSON and JSON Lines as tables: parsing, finding the records at any depth, flattening them."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_caption.errors import CaptionError
from keras_caption.readers.conventions import (
    KEY,
    VALUE,
    PhotoName,
    Writer,
    column,
    content_suffix,
    is_split_field,
    names_a_photo,
    photo_name,
    rejects,
    split_within,
    values_in,
    writer_of,
)
from keras_caption.readers.schema import MAX_RECORDS, Cells, Record, Table, merged

MAX_DEPTH = 32
MAX_VALUES = 30_000_000

_JSON = re.compile(r'\s*+(\{\s*+["}]|\[\s*+[\[{"\]])')
_LINES = (".jsonl", ".ndjson")
_SPACE = re.compile(r"\s*")
# Small files may be as sparse as they like. In large ones, no record is shorter than this.
_FEW_CONTAINERS = 100_000
_SHORTEST_RECORD = 10
# What COCO files say about themselves, in records whose ids could pass for photos' names.
_ABOUT_THE_FILE = ("info", "licenses", "categories")
_MOST_SECTIONS = 20
# Keys whose value says what their siblings are: who speaks, or in which language.
_LABELS = ("from", "role", "from_name", "lang", "language")
_LONGEST_FIELD = 200
_MOST_SHARED_FIELDS = 20

_Entries = Iterable[tuple[str, Any]]


class Lines(dict[int, Any]):
    """The values of a JSON Lines file by their line."""


def is_json(text: str, path: Path) -> bool:
    return content_suffix(path) in (".json", *_LINES) or bool(_JSON.match(text))


def parse_json(text: str, path: Path) -> Any:
    """The file's one value or, if several follow each other, its `Lines`."""
    _check_size(text, path)
    decoder = json.JSONDecoder(parse_float=_number, object_pairs_hook=_object)
    values, line, start, end = Lines(), 1, 0, 0
    try:
        while (following := _after_space(text, end)) < len(text):
            line, start = line + text.count("\n", start, following), following
            if line in values:
                raise json.JSONDecodeError("Extra data", text, start)
            values[line], end = decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise CaptionError(
            f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON "
            f"({error.msg}). Correct it, or copy the file again if it was cut off."
        ) from None
    except RecursionError:
        raise too_deep(path) from None
    except ValueError:
        raise CaptionError(f"{path} has a number that is far too long. Remove it.") from None
    is_one_line = content_suffix(path) in _LINES and isinstance(values.get(line), dict)
    return values[line] if len(values) == 1 and not is_one_line else values


def too_deep(path: Path) -> CaptionError:
    return CaptionError(
        f"{path} has JSON that is too deep to be captions: the limit is {MAX_DEPTH} levels. "
        "Give the file with the captions."
    )


def too_many(path: Path) -> CaptionError:
    return CaptionError(
        f"{path} has too many JSON values to be captions: the limits are {MAX_RECORDS:,} objects "
        f"and lists, not nearly all empty, and {MAX_VALUES:,} values. Give the file with the "
        "captions, or divide it into several files in one folder."
    )


def _check_size(text: str, path: Path) -> None:
    """Counts before parsing, which takes some 70 bytes for every `{}`."""
    containers = text.count("{") + text.count("[")
    most = min(MAX_RECORDS, _FEW_CONTAINERS + len(text) // _SHORTEST_RECORD)
    if containers > most or max(text.count(","), text.count("\n")) > MAX_VALUES:
        raise too_many(path)


def _after_space(text: str, start: int) -> int:
    match = _SPACE.match(text, start)
    return match.end() if match else start


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is repeated keeps all its values."""
    if len(result := dict(pairs)) == len(pairs):
        return result
    groups: dict[str, list[Any]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return {key: group[0] if len(group) == 1 else _joined(group) for key, group in groups.items()}


def _joined(values: list[Any]) -> list[Any]:
    return [each for value in values for each in (value if isinstance(value, list) else [value])]


def _number(text: str) -> int | float:
    # pandas writes the id 42 as 42.0.
    number = float(text)
    return int(number) if number.is_integer() else number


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
    if rows := as_rows(node, _is_photo_column) or as_rows(node, _is_result_column):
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
    sections = ((key, value) for key, value in node.items() if isinstance(value, dict))
    if any(_holds_photos(value) or (key.isalpha() and writer_of(key)) for key, value in sections):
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


class Flattener:
    """Nested keys become dotted fields, and lists become fields with several values.

    A list of objects about different photos becomes several records instead, each of which
    inherits the fields around the list.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._inherited = 0

    def records(self, node: Any, field: str = "", depth: int = 0) -> list[Cells]:
        if depth > MAX_DEPTH:
            raise too_deep(self._path)
        if isinstance(node, tuple):  # An entry of a Parquet map.
            node = {str(node[0]): node[1]}
        if isinstance(node, dict):
            return self._object(node, field, depth) if node else []
        if isinstance(node, list):
            return self._list(node, field, depth)
        return [{field or VALUE: _cell([node])}]

    def _list(self, node: list[Any], field: str, depth: int) -> list[Cells]:
        if not any(isinstance(each, dict | list | tuple) for each in node):
            return [{field or VALUE: _cell(node)}]
        parts = [part for each in node for part in self.records(each, field, depth + 1)]
        return parts if _are_about_different_photos(parts) else [merged(parts)]

    def _object(self, node: dict[str, Any], field: str, depth: int) -> list[Cells]:
        if names_a_photo(next(iter(node))):
            return self._list([{KEY: k, VALUE: v} for k, v in node.items()], field, depth + 1)
        if depth and any(map(rejects, node, node.values())):
            return []
        prefix = f"{field[-_LONGEST_FIELD:]}." if field else ""
        if field and (label := next((k for k in _LABELS if isinstance(node.get(k), str)), None)):
            prefix += f"{node[label][:_LONGEST_FIELD]}."
            node = {key: value for key, value in node.items() if key != label}
        own: Cells = {}
        nested = {}
        for key, value in _with_tokens_joined(node).items():
            if type(value) is str:
                own[prefix + key] = values_in(value)
            elif type(value) is int:
                own[prefix + key] = (value,)
            else:
                nested[key] = value
        if nested and (rows := as_rows(node, _is_photo_column)):
            return [cells for row in rows for cells in self.records(row, field, depth + 1)]
        if nested and field and (rows := as_rows(node, _is_label_column)):
            return self._list(rows, field, depth + 1)
        return self._with_nested(own, nested, prefix, depth) if nested else [own]

    def _with_nested(
        self, own: Cells, nested: dict[str, Any], prefix: str, depth: int
    ) -> list[Cells]:
        separate: list[Cells] = []
        for key, value in nested.items():
            parts = self.records(value, prefix + key, depth + 1)
            if len(parts) == 1:
                own.update(parts[0])
            else:
                separate += parts
        self._inherited += len(separate) * sum(map(len, own.values()))
        if self._inherited > MAX_VALUES // 10:
            raise too_many(self._path)
        return [own | part for part in separate] or [own]


def as_rows(
    node: dict[str, Any], is_column: Callable[[str, Any], bool]
) -> list[dict[str, Any]] | None:
    """The rows of an object of columns, such as `{"image": [...], "caption": [...]}`."""
    photos = next((value for key, value in node.items() if is_column(key, value)), None)
    if photos is None:
        return None
    columns = {key: value for key, value in node.items() if _is_aligned(value, photos)}
    rest = {key: value for key, value in node.items() if key not in columns}
    has_more = any(value and isinstance(value, dict | list) for value in rest.values())
    if len(columns) < 2 or has_more or len(rest) > _MOST_SHARED_FIELDS:
        return None
    positions = photos if isinstance(photos, dict) else range(len(photos))
    return [rest | {key: cells[at] for key, cells in columns.items()} for at in positions]


def _is_photo_column(key: str, value: Any) -> bool:
    if isinstance(value, dict) and all(map(str.isdecimal, value)):
        value = list(value.values())
    if not isinstance(value, list) or not value or not isinstance(value[0], str | int):
        return False
    return names_a_photo(value[0]) or photo_name(key) <= PhotoName.PHOTO_ID


def _is_label_column(key: str, value: Any) -> bool:
    """Hugging Face stores a list of objects as an object of lists."""
    return key in _LABELS and isinstance(value, list) and bool(value)


def _is_result_column(key: str, value: Any) -> bool:
    return writer_of(key) == Writer.MODEL and isinstance(value, list) and bool(value)


def _is_aligned(value: Any, photos: Any) -> bool:
    if isinstance(photos, dict):
        return isinstance(value, dict) and value.keys() == photos.keys()
    return isinstance(value, list) and len(value) == len(photos) and not isinstance(value[0], dict)


def _are_about_different_photos(parts: list[Cells]) -> bool:
    """True for an album's photos, and false for a chat's turns, of which one shows the photo."""
    with_photo = [part for part in parts if any(names_a_photo(c[0]) for c in part.values() if c)]
    if len(with_photo) != 1:
        return bool(with_photo)
    fields = {name for name in with_photo[0] if not name.endswith(".type")}
    return any(not fields.isdisjoint(part) for part in parts if part is not with_photo[0])


def _with_tokens_joined(node: dict[str, Any]) -> dict[str, Any]:
    """Karpathy's sentences have `tokens`, which stand in where the `raw` text is missing."""
    tokens = node.get("tokens")
    if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
        return node
    rest = {key: value for key, value in node.items() if key != "tokens"}
    has_text = any(rest.get(key) for key in ("raw", "caption", "text", "sentence"))
    return rest if has_text else rest | {"raw": " ".join(tokens)}


def _cell(values: list[Any]) -> tuple[str | int, ...]:
    return tuple(v if type(v) in (str, int) else str(v) for v in values if v is not None)
