"""Annotation files as text and as JSON."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from keras_caption.errors import CaptionError

MAX_ANNOTATION_BYTES = 1000 * 10**6


def read_text(path: Path, encoding: str | None = None) -> str:
    return path.read_text(encoding or "utf-8-sig")


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise CaptionError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: this is not "
            f"valid JSON ({error.msg}). Correct it, or copy the file again if it was cut off."
        ) from None
    except (RecursionError, ValueError):
        raise CaptionError(
            f"{path} has JSON that is too deep or too long to be captions."
        ) from None
