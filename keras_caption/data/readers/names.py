"""What the name of a field, a file or a folder says about its content."""

from __future__ import annotations

import functools
import re
from enum import IntEnum

KEY, VALUE = "(key)", "(value)"

_PHOTO = "(?:image|img|photo|foto|picture|pic)"
_CAPTION = re.compile(r"(image|photo)?captions?(text)?")
_TEXT = re.compile(r"(text|(image|photo)?description|sentence|raw|alt|alttext)s?")
_CAPTION_WORD = re.compile(
    r"(description|desc|sentence|text|alt|cap|answer|response|suffix|gpt|assistant)s?"
    r"|beschreibung|bildunterschrift|l[eé]gende|legenda|descripci[oó]n|didascalia|описание|描述"
)
_ASIDE_WORD = re.compile(
    r"(prompt|question|instruction|prefix|note|remark|token|tag|keyword|draft|prediction)s?"
    r"|comments|negative|rejected|predicted|pred|generated|blip|ocr|copyright|licen[cs]e|credits?"
)
_ASIDE_ENDING = re.compile(
    r"(id|key|name|url|source|author|photographer|by|type|lang|language|date|status|model|file|path)"
    r"s?"
)
_ASKERS = {"human", "user", "system"}
_SPLITS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_FILLER = r"(?:captions?|annotations?|metadata|labels|images|data|set|split|[\W\d_])*"
_SPLIT_NAME = re.compile(f"{_FILLER}({'|'.join(_SPLITS)}){_FILLER}")
_LONGEST_NAME = 200


class PhotoName(IntEnum):
    """How surely a field's name means the photo. Lower is surer."""

    FILE = 0
    PHOTO = 1
    PHOTO_ID = 2
    NAME = 3
    ID = 4
    OTHER = 5


class CaptionName(IntEnum):
    """How surely a field's name means the caption. Lower is surer."""

    CAPTION = 0
    TEXT = 1
    HINT = 2
    OTHER = 3
    ASIDE = 4


_PHOTO_NAMES = {
    PhotoName.FILE: re.compile(f"{_PHOTO}?(file|path|filename|filepath)s?"),
    PhotoName.PHOTO: re.compile(f"{_PHOTO}(name)?s?"),
    PhotoName.PHOTO_ID: re.compile(f"({_PHOTO}|coco)id"),
    PhotoName.NAME: re.compile("name|key"),
    PhotoName.ID: re.compile("id"),
}


def plain(name: str) -> str:
    """`filename` for `File Name` and `file_name`."""
    return re.sub(r"[\W_]", "", name.casefold())


def leaf(field: str) -> str:
    """A nested field's own name, in plain form."""
    return plain(field.rstrip(".").rpartition(".")[2])


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[-_LONGEST_NAME:])
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def column(number: int) -> str:
    """The name of a column that has no header."""
    return f"(column {number})"


def is_nameless(field: str) -> bool:
    return field in (KEY, VALUE) or field.startswith("(column ")


@functools.lru_cache(4096)
def photo_name(field: str) -> PhotoName:
    own = leaf(field)
    ranks = (rank for rank, pattern in _PHOTO_NAMES.items() if pattern.fullmatch(own))
    return next(ranks, PhotoName.OTHER)


@functools.lru_cache(4096)
def caption_name(field: str) -> CaptionName:
    parts = ["".join(words(part)) for part in field.split(".")]
    parent, own = ["", "", *(part for part in parts if part not in ("", "value", "content"))][-2:]
    said = words(field)
    if field.startswith("."):  # The text of a file with this suffix.
        return CaptionName.CAPTION
    if (
        any(map(_ASIDE_WORD.fullmatch, said))
        or (said and _ASIDE_ENDING.fullmatch(said[-1]))
        or (_ASKERS.intersection(parts) and not _CAPTION.fullmatch(own))
    ):
        return CaptionName.ASIDE
    if _CAPTION.fullmatch(own) or (_TEXT.fullmatch(own) and _CAPTION.fullmatch(parent)):
        return CaptionName.CAPTION
    if _TEXT.fullmatch(own) or any(map(_CAPTION.fullmatch, said)):
        return CaptionName.TEXT
    return CaptionName.HINT if any(map(_CAPTION_WORD.fullmatch, said)) else CaptionName.OTHER


def is_split_field(field: str) -> bool:
    return leaf(field) in ("split", "splitname", "subset", "partition")


@functools.lru_cache(4096)
def split_named(name: str) -> str | None:
    """The split that a whole name such as `dev`, `val2017` or `captions_train` stands for."""
    match = len(name) <= _LONGEST_NAME and _SPLIT_NAME.fullmatch(name.lower())
    return _SPLITS[match[1]] if match else None


@functools.lru_cache(4096)
def split_within(name: str) -> str | None:
    """The one split that a longer name such as `shapes_test_v2` mentions."""
    mentioned = set(filter(None, map(split_named, words(name))))
    if mentioned == {"test", "val"} and "testdev" in plain(name):
        return "test"
    return mentioned.pop() if len(mentioned) == 1 else None
