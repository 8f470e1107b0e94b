"""Telling what the columns of a table, or the keys of JSON records, mean."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_caption.data.images import is_image_name
from keras_caption.data.readers.annotations import split_named
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.text import NotAnnotations
from keras_caption.errors import CaptionError

# Headers are compared in lower case without punctuation. Earlier patterns win.
_IMAGE_HEADERS = (
    r"(image|img|photo|picture|pic)?(file|path|filename|filepath)s?",
    r"(image|img|photo|picture|pic)(name)?s?",
    r"(image|img|photo|picture|pic)id",
    r"name",
    r"id",
)
_CAPTION_HEADERS = (
    r"(image|photo)?captions?(text)?\d*",
    r"(text|(image|photo)?description|sentence|raw|alt|alttext)s?\d*",
    r"comments?\d*",
)
_SPLIT_HEADER = r"split|splitname|subset|partition"
_NUMBER = re.compile(r"#\d+$")


@dataclass(frozen=True)
class Columns:
    """Positions in a row."""

    image: int
    captions: tuple[int, ...]
    split: int | None


def without_number(name: str) -> str:
    """`a.jpg` for a token file's `a.jpg#3`."""
    bare = _NUMBER.sub("", name.strip())
    return bare if is_image_name(bare) else name.strip()


def names_an_image(cell: str) -> bool:
    return is_image_name(without_number(cell))


def is_known_header(row: Sequence[str], options: Options) -> bool:
    return bool(
        _matching(row, options.image_column, _IMAGE_HEADERS)
        and _matching(row, options.caption_column, _CAPTION_HEADERS)
    )


def choose_columns(
    header: Sequence[str], sample: Sequence[Sequence[str]], options: Options, path: Path
) -> Columns:
    """Goes by the header where it is known, and otherwise by a sample of the rows."""
    width = max(len(row) for row in (header, *sample))
    labels = [cell.strip() for cell in header] + [""] * (width - len(header))
    values = [
        [row[i].strip() for row in sample if row[i : i + 1] and row[i].strip()]
        for i in range(width)
    ]
    images = _chosen(labels, options.image_column, "--image-column", path)
    image = _only(images or _image_columns(labels, values), labels, "image", path)
    split = _split_column(labels, values)
    others = [i for i in range(width) if i not in (image, split)]
    captions = _chosen(labels, options.caption_column, "--caption-column", path)
    captions = captions or _caption_columns(labels, values, others, path)
    return Columns(image, tuple(captions), split)


def _image_columns(labels: list[str], values: list[list[str]]) -> list[int]:
    files = [i for i, cells in enumerate(values) if _most([names_an_image(c) for c in cells])]
    local = [i for i in files if "://" not in values[i][0]]
    if local:
        kept = [label if i in local else "" for i, label in enumerate(labels)]
        return _matching(kept, None, _IMAGE_HEADERS) or local
    return _matching(labels, None, _IMAGE_HEADERS) or files


def _caption_columns(
    labels: list[str], values: list[list[str]], others: list[int], path: Path
) -> list[int]:
    texts = [i for i in others if _most([_is_text(cell) for cell in values[i]])]
    # A column of numbers may be called `caption_id` or `sentence`, and is still no caption.
    usable = [label if i in texts or not values[i] else "" for i, label in enumerate(labels)]
    named = _matching(usable, None, _CAPTION_HEADERS)
    if len({_plain(labels[i]).rstrip("s0123456789") for i in named}) == 1:
        return named
    numbered = {re.sub(r"\d+$", "#", _plain(labels[i])) for i in texts}
    if not named and len(numbered) == 1 and numbered.pop().endswith("#"):
        return texts
    return [_only(named or texts, labels, "caption", path)]


def _split_column(labels: list[str], values: list[list[str]]) -> int | None:
    named = _matching(labels, None, (_SPLIT_HEADER,))
    by_content = (i for i, cells in enumerate(values) if cells and all(map(split_named, cells)))
    return named[0] if named else next(by_content, None)


def _chosen(labels: list[str], choice: str | None, option: str, path: Path) -> list[int]:
    """The columns that an option names, by header or by number."""
    if choice is None:
        return []
    if named := _matching(labels, choice, ()):
        return named
    if choice.isdecimal() and 1 <= int(choice) <= len(labels):
        return [int(choice) - 1]
    raise NotAnnotations(
        f"{path} has no column {choice!r}. Give {option} one of "
        f"{_listed(labels, range(len(labels)))}."
    )


def _only(candidates: list[int], labels: list[str], role: str, path: Path) -> int:
    if not candidates:
        raise NotAnnotations(
            f"{path} has no {role} column among {_listed(labels, range(len(labels)))}. "
            f"Name it with --{role}-column."
        )
    if len(candidates) > 1:
        raise CaptionError(
            f"{path}: the {role} column could be any of {_listed(labels, candidates)}. "
            f"Name it with --{role}-column."
        )
    return candidates[0]


def _matching(labels: Sequence[str], choice: str | None, patterns: Sequence[str]) -> list[int]:
    for pattern in patterns if choice is None else [re.escape(_plain(choice))]:
        if found := [i for i, label in enumerate(labels) if re.fullmatch(pattern, _plain(label))]:
            return found
    return []


def _listed(labels: list[str], positions: Sequence[int]) -> str:
    return ", ".join(f"{labels[i]!r:.40}" if labels[i] else f"{i + 1}" for i in positions[:20])


def _plain(label: str) -> str:
    return re.sub(r"[\W_]", "", label.casefold())


def _is_text(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not names_an_image(cell) and "://" not in cell[:8]


def _most(answers: list[bool]) -> bool:
    return any(answers) and 2 * sum(answers) >= len(answers)
