"""What the name of a field or a file, or the look of a value, says about it."""

from __future__ import annotations

import ast
import functools
import json
import re
import warnings
from enum import Enum, IntEnum
from pathlib import Path

from keras_caption.images.photos import is_image_name

KEY, VALUE = "(key)", "(value)"

_PHOTO = "(?:image|img|photo|foto|picture|pic)"
_CAPTION = re.compile(r"(image|photo)?captions?(text)?")
_TEXT = re.compile(r"(text|(image|photo)?description|sentence|raw|alt|alttext)s?")
_CAPTION_WORD = re.compile(
    r"(description|desc|sentence|text|alt|cap|answer|response|suffix|gpt|assistant)s?"
    r"|beschreibung|bildunterschrift|l[eé]gende|legenda|descripci[oó]n|didascalia|описание|描述"
)
_NOTE_WORD = re.compile(
    r"(prompt|question|instruction|task|prefix|note|remark|token|tag|keyword|draft|credit)s?"
    r"|comments|negative|rejected|ocr|copyright|licen[cs]e"
)
_GENERATED_WORD = re.compile(r"pred(s|icted|ictions?)?|generated|blip")
_MODEL_WORD = re.compile(
    rf"{_GENERATED_WORD.pattern}|gen(erations?)?|hyp(s|othes[ie]s)?|candidates?|model"
)
_PERSON_WORD = re.compile(
    r"(gt|ref|reference|(ground)?truth|target|label|annotation)s?|gold|human|true|actual|expected"
)
_ASIDE_ENDING = re.compile(
    r"(id|key|name|url|source|author|photographer|by|type|lang|language|date|status|model|file|path"
    r"|stamp)s?"
)
_ABOUT_A_RUN = ("at", "time", "version", "class", "category", "method", "strategy")
_LANGUAGE_FIELD = re.compile(
    r"(caption|text)?(lang|language|locale)(id|code|iso|name|tag)?|sprache|langue|idioma|lingua"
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
# A token file's `a.jpg#3`, or `a.jpg#zh#3` with a language.
_CAPTION_NUMBER = re.compile(r"(?:#[A-Za-z-]{2,8})?#\d+$")
# What spreadsheets in several languages, pandas, R and databases write for a missing value.
_NO_VALUE = re.compile(
    r"#[¡¿]?[A-ZÀ-ÞА-Я/0_]{3,12}[!?]|#N/?[ABDV]|#Н/Д|Err:\d{3}|nan|NaN|<NA>|N/?A|n/a|NULL|null|None"
)
_EXCEL_ESCAPE = re.compile(r"_x00[01][\dA-Fa-f]_")
_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_LIST = re.compile(rf"\s*\[\s*(?:(?:{_STRING})[\s,]*+)*+\]\s*")
_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["'].*\}\s*\]\s*""", re.DOTALL)
_ENTRY = re.compile(rf"""[{{,]\s*["'](\w+)["']\s*:\s*({_STRING})""")
_GUARDED = re.compile(r"'+[=+\-@]")
_OTHER_FILE = re.compile(r"\S+\.(?:txt|json|xml|npy|wav|mp[34])")
_REJECTION = re.compile(r"(is|was)?(rejected|precanned|cancell?ed|spam)")
_VERDICT = re.compile(r"(review)?(status|verdict|decision)|review")
REJECTED = "The caption is flagged as rejected."
YES = frozenset(["true", "1", "yes", "y", "x"])
NO = frozenset(["false", "0", "no", "n"])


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


class Writer(Enum):
    """Who wrote the texts of a field, as in `prediction` and `ground_truth`."""

    MODEL = "model"
    PERSON = "person"


_PHOTO_NAMES = {
    PhotoName.FILE: re.compile(f"{_PHOTO}?(file|path|filename|filepath)s?"),
    PhotoName.PHOTO: re.compile(f"{_PHOTO}(name)?s?"),
    PhotoName.PHOTO_ID: re.compile(f"({_PHOTO}|coco)(id|key)"),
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
    """pandas saves a column without a header as `Unnamed: 2`."""
    return field in (KEY, VALUE) or field.startswith(("(column ", "Unnamed: "))


@functools.lru_cache(4096)
def photo_name(field: str) -> PhotoName:
    own = leaf(field)
    ranks = (rank for rank, pattern in _PHOTO_NAMES.items() if pattern.fullmatch(own))
    return next(ranks, PhotoName.OTHER)


@functools.lru_cache(4096)
def caption_name(field: str) -> CaptionName:
    parent, own = _parts(field)[-2:]
    said = words(field)
    if field.startswith("."):  # The text of a file with this suffix.
        return CaptionName.CAPTION
    if is_note(field) or any(map(_GENERATED_WORD.fullmatch, said)) or _is_about_something(said):
        return CaptionName.ASIDE
    if _CAPTION.fullmatch(own) or (_TEXT.fullmatch(own) and _CAPTION.fullmatch(parent)):
        return CaptionName.CAPTION
    if _TEXT.fullmatch(own) or any(map(_CAPTION.fullmatch, said)):
        return CaptionName.TEXT
    return CaptionName.HINT if any(map(_CAPTION_WORD.fullmatch, said)) else CaptionName.OTHER


def is_note(field: str) -> bool:
    """Whether it is what a person asked or remarked, and not what anyone said of the photo."""
    parts = _parts(field)
    is_asked = _ASKERS.intersection(parts) and not _CAPTION.fullmatch(parts[-1])
    return bool(is_asked) or any(map(_NOTE_WORD.fullmatch, words(field)))


def writer_of(field: str) -> Writer | None:
    said = words(field)
    if not said or said[-1] in _ABOUT_A_RUN or _is_about_something(said):
        return None
    if any(map(_MODEL_WORD.fullmatch, said)):
        return Writer.MODEL
    return Writer.PERSON if any(map(_PERSON_WORD.fullmatch, said)) else None


def names_a_models_text(field: str) -> bool:
    """True for `generated_caption`, and false for `predicted_breed`."""
    others = [word for word in words(field) if not _MODEL_WORD.fullmatch(word)]
    says_text = not others or any(map(_is_a_text, others))
    return writer_of(field) == Writer.MODEL and says_text


def _is_a_text(word: str) -> bool:
    return caption_name(word) <= CaptionName.HINT or word.removesuffix("s") in ("output", "result")


def _parts(field: str) -> list[str]:
    """At least two parts of a nested name, without numbers and without those that say nothing."""
    parts = ("".join(words(part)) for part in field.split("."))
    return ["", "", *(part for part in parts if part not in ("", "value", "content"))]


def _is_about_something(said: list[str]) -> bool:
    """`caption_id` is no caption, and `model_name` no model's text."""
    return bool(said and _ASIDE_ENDING.fullmatch(said[-1]))


def is_language_field(field: str) -> bool:
    return bool(_LANGUAGE_FIELD.fullmatch(leaf(field)))


def content_suffix(path: Path) -> str:
    """`.csv` for `a.CSV` and for `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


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


def without_number(name: str) -> str:
    """`a.jpg` for a token file's `a.jpg#3`, and `42` for the `42.0` that pandas writes."""
    name = without_excel_escapes(name).strip()
    if name.endswith(".0") and name[:-2].isdecimal():
        return name[:-2]
    bare = _CAPTION_NUMBER.sub("", name) if "#" in name else name
    return bare if is_image_name(bare) else name


def is_url(value: str) -> bool:
    return "://" in value[:8]


def names_a_photo(value: object) -> bool:
    if not isinstance(value, str) or "." not in value:
        return False
    return is_image_name(without_number(value)) or (
        is_url(value) and is_image_name(value.partition("?")[0])
    )


def is_missing(value: str) -> bool:
    return not value or bool(_NO_VALUE.fullmatch(value))


def is_text(value: str) -> bool:
    is_address = names_a_photo(value) or is_url(value) or _OTHER_FILE.fullmatch(value)
    return any(map(str.isalpha, value)) and not is_address


def values_in(cell: str) -> tuple[str | int, ...]:
    """The texts of a list that was saved as one text, or else the cell as it is.

    pandas writes `['a dog', 'a pup']`, NumPy leaves out the comma, and Hugging Face's pipelines
    give `[{'generated_text': 'a dog'}]`.
    """
    if "[" not in cell:
        return (cell,)
    try:
        if _LIST.fullmatch(cell):
            return tuple(map(_unescaped, re.findall(_STRING, cell)))
        entries = _ENTRY.findall(cell) if _OBJECTS.fullmatch(cell) else []
        texts = (text for key, text in entries if _is_a_text(key) or names_a_models_text(key))
        return tuple(map(_unescaped, texts)) or (cell,)
    except (ValueError, SyntaxError):
        return (cell,)


def _unescaped(literal: str) -> str:
    try:
        return json.loads(literal)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(literal)


def without_excel_escapes(value: str) -> str:
    """Excel stores a carriage return as `_x000D_`, and pandas passes that on."""
    return _EXCEL_ESCAPE.sub(" ", value) if "_x00" in value else value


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
