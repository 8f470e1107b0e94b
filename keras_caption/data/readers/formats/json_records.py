"""Flattening one JSON value into records: one for each photo that it is about."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from keras_caption.data.readers.formats.json_text import MAX_DEPTH, MAX_VALUES, too_deep, too_many
from keras_caption.data.readers.names import KEY, VALUE, PhotoName, photo_name
from keras_caption.data.readers.records import Cells, merged
from keras_caption.data.readers.values import names_a_photo, rejects

# Keys whose value says what their siblings are: who speaks, or in which language.
_LABELS = ("from", "role", "from_name", "lang", "language")
_LONGEST_FIELD = 200
_MOST_SHARED_FIELDS = 20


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
        if isinstance(node, dict):
            return self._object(node, field, depth) if node else []
        if isinstance(node, list):
            return self._list(node, field, depth)
        return [{field or VALUE: _cell([node])}]

    def _list(self, node: list[Any], field: str, depth: int) -> list[Cells]:
        if not any(isinstance(each, dict | list) for each in node):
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
            if type(value) in (str, int):
                own[prefix + key] = (value,)
            else:
                nested[key] = value
        if nested and (rows := as_rows(node)):
            return [cells for row in rows for cells in self.records(row, field, depth + 1)]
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


def as_rows(node: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The rows of an object of columns, such as `{"image": [...], "caption": [...]}`."""
    photos = next((value for key, value in node.items() if _is_photo_column(key, value)), None)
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
