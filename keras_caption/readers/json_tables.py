"""JSON and JSON Lines as tables: parsing, and finding the records at any depth."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_caption.errors import CaptionError
from keras_caption.readers.cells import (
    MAX_DEPTH,
    MAX_VALUES,
    Flattener,
    as_rows,
    is_photo_column,
    too_large,
)
from keras_caption.readers.chats import turns_in
from keras_caption.readers.conventions import (
    KEY,
    VALUE,
    by_model,
    column,
    content_suffix,
    is_split_field,
    names_a_photo,
    split_within,
)
from keras_caption.readers.schema import MAX_RECORDS, Table

JSON_SUFFIXES = (".json", ".jsonl", ".jsonlines", ".ndjson")

_JSON = re.compile(r'\s*+(\{\s*+["}]|\[\s*+[\[{"\]])')
_VALUE = re.compile(r"\S")
# Small files may be as sparse as they like. In large ones, no record is shorter than this.
_FEW_CONTAINERS = 100_000
_SHORTEST_RECORD = 10
# What COCO files say about themselves, in records whose ids could pass for photos' names.
_ABOUT_THE_FILE = ("info", "licenses", "categories")
_MOST_SECTIONS = 20

_Rows = Iterable[tuple[str, Any]]


def is_json(text: str, path: Path) -> bool:
    return content_suffix(path) in JSON_SUFFIXES or bool(_JSON.match(text))


def parse_json(text: str, path: Path) -> dict[int, Any]:
    """The file's values, by the line on which each starts."""
    # Counted first, as parsing takes some 70 bytes for every `{}`.
    most = min(MAX_RECORDS, _FEW_CONTAINERS + len(text) // _SHORTEST_RECORD)
    if text.count("{") + text.count("[") > most or max(map(text.count, ",\n")) > MAX_VALUES:
        raise too_large(path)
    decoder = json.JSONDecoder(parse_float=_number, object_pairs_hook=_object, strict=False)
    values: dict[int, Any] = {}
    line, start, end = 1, 0, 0
    try:
        while following := _VALUE.search(text, end):
            line, start = line + text.count("\n", start, following.start()), following.start()
            if line in values:
                raise json.JSONDecodeError("Extra data", text, start)
            values[line], end = decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 20) : error.pos + 20]
        raise CaptionError(
            f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON "
            f"({error.msg}, near {near!r}). Correct it, or copy the file again if it was cut off."
        ) from None
    except RecursionError:
        raise too_large(path) from None
    except ValueError:
        raise CaptionError(f"{path} has a number that is far too long. Remove it.") from None
    return values


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is repeated keeps all its values."""
    if len(result := dict(pairs)) == len(pairs):
        return result
    groups: dict[str, list[Any]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).extend(value if isinstance(value, list) else [value])
    return {key: group if len(group) > 1 else result[key] for key, group in groups.items()}


def _number(text: str) -> int | float:
    # pandas writes the id 42 as 42.0.
    number = float(text)
    return int(number) if number.is_integer() else number


def json_tables(text: str, path: Path) -> list[Table]:
    values, flattener = parse_json(text, path), Flattener(path)
    first = next(iter(values.values()))
    found: Iterable[tuple[tuple[str, ...], _Rows]]
    if len(values) > 1 or (content_suffix(path) in JSON_SUFFIXES[1:] and isinstance(first, dict)):
        found = [((), ((f"line {line}", _named(value)) for line, value in values.items()))]
    else:
        found = _collections(first, (), {}, path)
    return [
        Table(path, [record for row in rows for record in flattener.records(*row)], ".".join(keys))
        for keys, rows in found
    ]


def _collections(
    node: Any, keys: tuple[str, ...], above: dict[str, str], path: Path
) -> Iterator[tuple[tuple[str, ...], _Rows]]:
    """The keys and the rows of each. A split that is named `above` a collection joins its rows."""
    if len(keys) > MAX_DEPTH:
        raise too_large(path)
    if not node or not isinstance(node, dict | list):
        return
    if (rows := _rows(node, keys[-1] if keys else VALUE)) is not None:
        yield keys, ((at, above | row if above and type(row) is dict else row) for at, row in rows)
    elif isinstance(node, dict):
        named = {key: v for key, v in node.items() if is_split_field(key) and isinstance(v, str)}
        for key in (key for key in node if key not in _ABOUT_THE_FILE):
            yield from _collections(node[key], (*keys, key), above | named, path)


def _rows(node: dict[str, Any] | list[Any], name: str) -> _Rows | None:
    """A list's values, an object of columns, one record or a mapping. None for sections."""
    if isinstance(node, list):
        return ((f"record {number}", _named(value)) for number, value in enumerate(node, 1))
    is_mapping = len(node) > _MOST_SECTIONS or any(map(names_a_photo, node))
    # Ids such as `train_0001` repeat their split, and sections do not.
    splits = [s for k, v in node.items() if isinstance(v, dict | list) and (s := split_within(k))]
    if splits and len(set(splits)) >= min(len(splits), 3) and not is_mapping:
        return None
    if rows := as_rows(node, is_photo_column) or as_rows(node, lambda k, _: _is_results(node, k)):
        return _rows(rows, name)
    if not is_mapping and any(map(turns_in, node.values())):
        return [("record 1", node)]
    if not is_mapping and any(map(_holds_photos, node.values())):
        return None
    if 0 < sum(map(names_a_photo, node.values())) < len(node) <= 10 * _MOST_SECTIONS:
        return [("record 1", node)]
    if is_mapping or all(map(_has_digit, node)) or _are_alike(list(node.values())):
        return ((f"key {key!r:.80}", _keyed(key, value, name)) for key, value in node.items())
    return None


def _named(value: Any) -> Any:
    """A row such as `["a.jpg", "a dog"]`, or a bare chat, as an object."""
    if isinstance(value, list) and value and not isinstance(value[0], dict):
        return {column(number): cell for number, cell in enumerate(value, 1)}
    return {"messages": value} if isinstance(value, list) and turns_in(value) else value


def _keyed(key: str, value: Any, name: str) -> dict[str, Any]:
    if isinstance(value, dict) and not all(map(str.isdecimal, value)):
        return {KEY: key, **value}
    texts = list(value.values()) if isinstance(value, dict) else value
    return {KEY: key, VALUE if split_within(name) else name: texts}


def _is_results(node: dict[str, Any], key: str) -> bool:
    return by_model(key) and isinstance(node[key], list)


def _holds_photos(value: Any) -> bool:
    """Whether a value is keyed by photos, or lists records that name one."""
    if isinstance(value, dict):
        return any(map(names_a_photo, itertools.islice(value, _MOST_SECTIONS)))
    first = _first(value)
    return isinstance(first, dict) and any(map(is_photo_column, first, first.values()))


def _are_alike(values: list[Any]) -> bool:
    """Whether all are texts, or objects with the same fields, as the values of a mapping are."""
    first, *rest = firsts = list(map(_first, values))
    if all(isinstance(each, str | None) for each in firsts):
        return True
    has_fields = isinstance(first, dict) and rest and not all(map(_has_digit, first))
    return bool(has_fields) and all(type(e) is dict and e.keys() == first.keys() for e in rest)


def _first(value: Any) -> Any:
    return next(iter(value), None) if isinstance(value, list) else value


def _has_digit(key: str) -> bool:
    return any(map(str.isdigit, key))
