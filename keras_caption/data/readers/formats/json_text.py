"""JSON and JSON Lines as Python values, within limits."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from keras_caption.data.readers.records import MAX_RECORDS
from keras_caption.errors import CaptionError

MAX_DEPTH = 32
MAX_VALUES = 30_000_000

_JSON = re.compile(r'\s*+(\{\s*+["}]|\[\s*+[\[{"\]])')
_LINES = (".jsonl", ".ndjson")
_SPACE = re.compile(r"\s*")
# Small files may be as sparse as they like. In large ones, no record is shorter than this.
_FEW_CONTAINERS = 100_000
_SHORTEST_RECORD = 10


class Lines(dict[int, Any]):
    """The values of a JSON Lines file by their line."""


def is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in (".json", *_LINES) or bool(_JSON.match(text))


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
    is_one_line = path.suffix.lower() in _LINES and isinstance(values.get(line), dict)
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
