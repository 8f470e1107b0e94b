"""From a row's values, however they are nested, to flat cells."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_caption.errors import CaptionError
from keras_caption.readers.chats import exchanges, photos_named_in, turns_in
from keras_caption.readers.conventions import (
    KEY,
    VALUE,
    PhotoName,
    leaf,
    names_a_photo,
    photo_name,
    rejects,
)
from keras_caption.readers.schema import MAX_RECORDS, Cells, Record, merged
from keras_caption.text.wrappers import parse_literal

MAX_DEPTH = 32
MAX_VALUES = 30_000_000

# Keys whose value says what their siblings are: Label Studio's field, or a language.
_LABELS = ("from_name", "lang", "language")
_TEXTS_OF_TOKENS = ("raw", "caption", "text", "sentence")
_LONGEST_FIELD = 200
_MOST_SHARED_FIELDS = 20


def too_large(path: Path) -> CaptionError:
    return CaptionError(
        f"{path} is too deep or has too many JSON values to be captions: the limits are "
        f"{MAX_DEPTH} levels, {MAX_RECORDS:,} objects and lists, not nearly all empty, and "
        f"{MAX_VALUES:,} values. Give the file with the captions, or divide it into several."
    )


class Flattener:
    """Nested keys become dotted fields, and lists become fields with several values.

    A chat, or a list of objects about different photos or questions, becomes several records
    instead, each of which inherits the fields around it.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._inherited = 0

    def records(self, place: str, row: Any) -> list[Record]:
        parts = self._flat(row, "", 0)
        return [Record(place, cells, len(parts) > 1) for cells in parts]

    def _flat(self, node: Any, field: str, depth: int) -> list[Cells]:
        if depth > MAX_DEPTH:
            raise too_large(self._path)
        if isinstance(node, tuple):  # An entry of a Parquet map.
            node = {str(node[0]): node[1]}
        if isinstance(node, dict):
            return self._object(node, field, depth) if node else []
        values = node if isinstance(node, list) else [node]
        if not any(isinstance(each, dict | list | tuple) for each in values):
            cell = tuple(v if type(v) in (str, int) else str(v) for v in values if v is not None)
            return [{field or VALUE: cell}]
        parts = [part for each in values for part in self._flat(each, field, depth + 1)]
        return parts if sum(map(_stands_alone, parts)) > 1 else [merged(parts)]

    def _object(self, node: dict[str, Any], field: str, depth: int) -> list[Cells]:
        if names_a_photo(next(iter(node))):
            return self._flat([{KEY: k, VALUE: v} for k, v in node.items()], field, depth + 1)
        if depth and any(map(rejects, node, node.values())):
            return []
        prefix = f"{field[-_LONGEST_FIELD:]}." if field else ""
        if field and (label := next((k for k in _LABELS if isinstance(node.get(k), str)), None)):
            prefix += f"{node[label][:_LONGEST_FIELD]}."
            node = {key: value for key, value in node.items() if key != label}
        own: Cells = {}
        nested = {}
        for key, value in node.items():
            if type(value) is str and "</img>" in value:
                own[f"{prefix}{key}.image"] = photos_named_in(value)
                value = re.sub("<img>[^<>]*</img>", "", value)
            if type(value) is str and "[" in value:
                value = _list_in(value)
            if type(value) in (str, int):
                own[prefix + key] = (value,)
            else:
                nested[key] = value
        if not nested:
            return [own]
        # Karpathy's sentences have `tokens`, which stand in where the `raw` text is missing.
        tokens = nested.pop("tokens", None)
        if isinstance(tokens, list) and not any(map(node.get, _TEXTS_OF_TOKENS)):
            own[f"{prefix}raw"] = (" ".join(each for each in tokens if isinstance(each, str)),)
        chats = {key: turns for key, value in nested.items() if (turns := turns_in(value))}
        if not chats and (rows := as_rows(node, is_photo_column)):
            return [cells for row in rows for cells in self._flat(row, field, depth + 1)]
        if field and (rows := as_rows(node, lambda key, _: key in _LABELS)):
            return self._flat(rows, field, depth + 1)
        separate: list[Cells] = []
        for key in (key for key in nested if key not in chats):
            parts = self._flat(nested[key], prefix + key, depth + 1)
            if len(parts) == 1:
                own.update(parts[0])
            else:
                separate += parts
        # A `prompt` and its `completion` are one chat, so those that end in a question go first.
        ordered = sorted(chats, key=lambda key: (chats[key][-1].role != "user", key == "rejected"))
        turns = [turn for key in ordered for turn in chats[key]]
        self._inherited += len(separate) * (len(turns) + sum(map(len, own.values())))
        if self._inherited > MAX_VALUES // 3:
            raise too_large(self._path)
        records = [own | part for part in separate] or [own]
        return [e for row in records for e in exchanges(turns, row, prefix)] if turns else records


def as_rows(
    node: dict[str, Any], is_column: Callable[[str, Any], bool]
) -> list[dict[str, Any]] | None:
    """The rows of an object of columns, such as `{"image": [...], "caption": [...]}`."""
    columns = {key: cells for key, value in node.items() if (cells := _column(value))}
    if not (first := next((c for key, c in columns.items() if is_column(key, c[0])), None)):
        return None
    columns = {key: cells for key, cells in columns.items() if len(cells) == len(first)}
    rest = {key: value for key, value in node.items() if key not in columns}
    has_more = any(value and isinstance(value, dict | list) for value in rest.values())
    if len(columns) < 2 or has_more or len(rest) > _MOST_SHARED_FIELDS:
        return None
    return [rest | {key: cells[at] for key, cells in columns.items()} for at in range(len(first))]


def is_photo_column(key: str, first: Any) -> bool:
    return names_a_photo(first) or (photo_name(key) <= PhotoName.PHOTO_ID and first is not None)


def _column(value: Any) -> list[Any]:
    """pandas keys each cell of a column by its row's number."""
    if isinstance(value, dict) and all(map(str.isdecimal, value)):
        value = [value[row] for row in sorted(value, key=lambda row: (len(row), row))]
    return value if isinstance(value, list) and value and not isinstance(value[0], dict) else []


def _stands_alone(part: Cells) -> bool:
    texts = ((name, cell[0]) for name, cell in part.items() if cell and type(cell[0]) is str)
    return any(leaf(name) == "question" or names_a_photo(text) for name, text in texts)


def _list_in(text: str) -> Any:
    """A list or a chat that was saved as one text, or else the text.

    Other structures stay text, for they may be what a model is to write.
    """
    value = parse_literal(text)
    if isinstance(value, dict):
        return next(filter(turns_in, [value, *value.values()]), text)
    if not isinstance(value, list) or not all(isinstance(each, str | dict) for each in value):
        return text
    if turns_in(value):
        return value
    return [v if isinstance(v, str) else json.dumps(v, default=str) for v in value]
