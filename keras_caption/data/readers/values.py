"""What a single value is, by the look of it."""

from __future__ import annotations

import functools
import re

from keras_caption.data.images import is_image_name
from keras_caption.data.readers.names import leaf

# A token file's `a.jpg#3`, or `a.jpg#zh#3` with a language.
_CAPTION_NUMBER = re.compile(r"(?:#[A-Za-z-]{2,8})?#\d+$")
# What spreadsheets in several languages, pandas, R and databases write for a missing value.
_NO_VALUE = re.compile(
    r"#[¡¿]?[A-ZÀ-ÞА-Я/0_]{3,12}[!?]|#N/?[ABDV]|#Н/Д|Err:\d{3}|nan|NaN|<NA>|N/?A|n/a|NULL|null|None"
)
_GUARDED = re.compile(r"'+[=+\-@]")
_OTHER_FILE = re.compile(r"\S+\.(?:txt|json|xml|npy|wav|mp[34])")
_REJECTION = re.compile(r"(is|was)?(rejected|precanned|cancell?ed|spam)")
_VERDICT = re.compile(r"(review)?(status|verdict|decision)|review")
REJECTED = "The caption is flagged as rejected."
YES = frozenset(["true", "1", "yes", "y", "x"])
NO = frozenset(["false", "0", "no", "n"])


def without_number(name: str) -> str:
    """`a.jpg` for a token file's `a.jpg#3`."""
    name = name.strip()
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
