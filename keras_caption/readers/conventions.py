"""What the name of a field or a file, or the look of a value, says about it."""

from __future__ import annotations

import functools
import re
import unicodedata
from enum import IntEnum
from pathlib import Path

from keras_caption.images.photos import IMAGE_SUFFIXES, is_image_name

# The two sides of a mapping such as {"dog.jpg": "A dog"}, which have no names of their own.
KEY, VALUE = "(key)", "(value)"
PHOTO_SUFFIX = f"(?i:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})"
YES = frozenset(["true", "1", "yes", "y", "x"])
NO = frozenset(["false", "0", "no", "n"])
# Fields whose value says what a row's text answers: the name of a task, or else a prompt.
TASK_FIELDS = ("task", "tasktype", "taskname", "prefix")
PROMPT_FIELDS = ("user", "prompt", "instruction", "question", "query")

_PHOTO = "(?:image|img|photo|foto|picture|pic)"
_CAPTION = re.compile(r"(image|photo)?captions?(text)?")
_TEXT = re.compile(r"(text|(image|photo)?description|sentence|phrase|raw|alt|alttext)s?")
_ANSWER_WORD = re.compile(
    r"(description|desc|sentence|text|alt|cap|answer|response|suffix|gpt|assistant)s?"
    r"|beschreibung|bildunterschrift|l[eé]gende|legenda|descripci[oó]n|didascalia|описание|描述"
)
_NOTE_WORD = re.compile(
    r"(prompt|question|query|instruction|task|prefix|note|remark|token|tag|keyword|draft|credit)s?"
    r"|comments|negative|rejected|ocr|copyright|licen[cs]e|user|later"
)
_MODEL_WORD = re.compile(
    r"pred(s|icted|ictions?)?|gen(erated|erations?)?|hyp(s|othes[ie]s)?|candidates?|model|blip"
)
_PERSON_WORD = re.compile(
    r"(gt|ref|reference|(ground)?truth|target|label)s?|gold|human|true|actual|expected"
    r"|corrected|edited|revised"
)
# `caption_id` is no caption, and `model_name` no model's text.
_DETAIL_WORD = re.compile(
    r"(id|key|name|url|source|author|photographer|by|type|lang|language|date|status|model|file|path"
    r"|stamp|at|time|version|class|category|method|strategy)s?"
)
_LANGUAGE_FIELD = re.compile(
    r"(caption|text)?(lang|language|locale)(id|code|iso|name|tag)?|sprache|langue|idioma|lingua"
)
_SPLITS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_FILLER = r"(?:captions?|annotations?|metadata|labels|images|data|set|split|[\W\d_])*"
_SPLIT_NAME = re.compile(f"{_FILLER}({'|'.join(_SPLITS)}){_FILLER}")
_LONGEST_NAME = 200
# A token file's `a.jpg#3`, or `a.jpg#zh#3` with a language.
_CAPTION_NUMBER = re.compile(r"(?:#[A-Za-z-]{2,8})?#\d+$")
_END_OF_A_PHOTO = re.compile(rf"({PHOTO_SUFFIX}(?:\?[^\s,;|]*+)?)[\s,;|]+|[\s,;|]++(?=https?://)")
# What spreadsheets in several languages, pandas, R and databases write for a missing value.
_NO_VALUE = re.compile(
    r"#[¡¿]?[A-ZÀ-ÞА-Я/0_]{3,12}[!?]|#N/?[ABDV]|#Н/Д|Err:\d{3}|nan|NaN|<NA>|N/?A|n/a|NULL|null|None"
)
_GUARDED = re.compile(r"'+[=+\-@]")
_OTHER_FILE = re.compile(r"\S+\.(?:txt|json|xml|npy|wav|mp[34])")
_REJECTION = re.compile(r"(is|was)?(rejected|precanned|cancell?ed|spam)")
_VERDICT = re.compile(r"(review)?(status|verdict|decision)|review")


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
    ANSWER = 2
    OTHER = 3
    ASIDE = 4


_PHOTO_NAMES = {
    PhotoName.FILE: re.compile(f"{_PHOTO}?(file|path|filename|filepath)s?"),
    PhotoName.PHOTO: re.compile(f"{_PHOTO}(name)?s?"),
    PhotoName.PHOTO_ID: re.compile(f"({_PHOTO}|coco)(id|key)"),
    PhotoName.NAME: re.compile("name|key"),
    PhotoName.ID: re.compile("id"),
}


@functools.lru_cache(4096)
def plain(name: str) -> str:
    """`filename` for `File Name` and `file_name`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def leaf(field: str) -> str:
    """A nested field's own name, in plain form."""
    return plain(field.rstrip(".").rpartition(".")[2])


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[-_LONGEST_NAME:].replace("_x000D_", ""))
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", spaced).casefold())


def column(number: int) -> str:
    """The name of a column that has no header."""
    return f"(column {number})"


def is_nameless(field: str) -> bool:
    """pandas saves a column without a header as `Unnamed: 2`."""
    return field in (KEY, VALUE) or field.startswith(("(column ", "Unnamed: "))


@functools.lru_cache(4096)
def photo_name(field: str) -> PhotoName:
    ranks = (rank for rank, pattern in _PHOTO_NAMES.items() if pattern.fullmatch(leaf(field)))
    return next(ranks, PhotoName.OTHER)


@functools.lru_cache(4096)
def caption_name(field: str) -> CaptionName:
    if field.startswith("."):  # The text of a file with this suffix.
        return CaptionName.CAPTION
    said = words(field)
    if is_detail(field) or by_model(field) or any(map(_NOTE_WORD.fullmatch, said)):
        return CaptionName.ASIDE
    parts = ("".join(words(part)) for part in field.split("."))
    *_, parent, own = "", "", *(part for part in parts if part not in ("", "value", "content"))
    if _CAPTION.fullmatch(own) or (_TEXT.fullmatch(own) and _CAPTION.fullmatch(parent)):
        return CaptionName.CAPTION
    if _TEXT.fullmatch(own) or any(map(_CAPTION.fullmatch, said)):
        return CaptionName.TEXT
    return CaptionName.ANSWER if any(map(_ANSWER_WORD.fullmatch, said)) else CaptionName.OTHER


def is_detail(field: str) -> bool:
    return any(map(_DETAIL_WORD.fullmatch, words(field)[-1:]))


def by_model(field: str) -> bool:
    return any(map(_MODEL_WORD.fullmatch, words(field))) and not is_detail(field)


def by_person(field: str) -> bool:
    is_named = any(map(_PERSON_WORD.fullmatch, words(field)))
    return is_named and not is_detail(field) and not by_model(field)


def is_language_field(field: str) -> bool:
    return bool(_LANGUAGE_FIELD.fullmatch(leaf(field)))


def is_split_field(field: str) -> bool:
    return leaf(field) in ("split", "splitname", "subset", "partition")


def content_suffix(path: Path) -> str:
    """`.csv` for `a.CSV` and for `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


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


def without_number(name: str) -> str:
    """`a.jpg` for a token file's `a.jpg#3`, and `42` for the `42.0` that pandas writes."""
    name = name.replace("_x000D_", "").strip()  # Excel's carriage return
    if name.endswith(".0") and name[:-2].isdecimal():
        return name[:-2]
    bare = _CAPTION_NUMBER.sub("", name) if "#" in name else name
    return bare if is_image_name(bare) else name


def is_url(value: str) -> bool:
    return "://" in value[:8]


def names_a_photo(value: object) -> bool:
    if not isinstance(value, str) or "." not in value:
        return False
    return is_image_name(value.partition("?")[0] if is_url(value) else without_number(value))


def photos_in(cell: str) -> list[str]:
    """The names in a cell such as `a.jpg, b.jpg`. Any other cell is one name."""
    if cell.count(".") > 1:
        parts = list(filter(None, _END_OF_A_PHOTO.sub("\\1\0", cell.strip()).split("\0")))
        if all(names_a_photo(part) or is_url(part) for part in parts):
            return parts
    return [cell]


def is_missing(value: str) -> bool:
    return not value or bool(_NO_VALUE.fullmatch(value))


def is_text(value: str) -> bool:
    is_address = names_a_photo(value) or is_url(value) or _OTHER_FILE.fullmatch(value)
    return any(map(str.isalpha, value)) and not is_address


def unguarded(value: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running the value as a formula."""
    return value[1:] if _GUARDED.match(value) else value


@functools.lru_cache(4096)
def rejecting_values(field: str) -> frozenset[str]:
    """The values, in lower case, with which this field marks a caption as not to be used."""
    if _REJECTION.fullmatch(leaf(field)):
        return YES
    return frozenset(["rejected"] if _VERDICT.fullmatch(leaf(field)) else [])


def rejects(field: str, value: object) -> bool:
    marks = rejecting_values(field)
    return bool(marks) and isinstance(value, str | int) and str(value).strip().lower() in marks
