"""Pairing captions with their references, from the Python values in which people hold them."""

from __future__ import annotations

import logging
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

from keras_caption.errors import CaptionError
from keras_caption.text.caption import Caption

logger = logging.getLogger(__name__)

_FORMS = 'a list, a mapping from image ids, or a list such as [{"image_id": 42, "caption": "..."}]'


class _Texts(NamedTuple):
    """Each image's texts, under its id or, if there are no ids, under its position."""

    by_image: dict[str, list[str]]
    has_ids: bool


def pair(results: Any, references: Any) -> tuple[list[str], list[list[str]]]:
    """One caption and one list of references for each image of `results`, in its order."""
    written, wanted = _read(results, "results"), _read(references, "references")
    _check_same_form(written, wanted)
    groups = {**_by_file_name(references, wanted.by_image), **wanted.by_image}
    for image, texts in written.by_image.items():
        if len(texts) != 1:
            raise CaptionError(
                f"The results have {len(texts)} captions for image {image}. Keep one caption an "
                "image. The results come first and the references second."
            )
    paired = {
        image: [text for text in groups.get(image, ()) if text.strip()]
        for image in written.by_image
    }
    if strangers := [image for image, group in paired.items() if not group]:
        raise CaptionError(
            f"{len(strangers)} of the {len(paired)} results, such as image {strangers[0]}, have "
            "no caption in the references. Give the references of the same split."
        )
    captions, wanted_groups = (
        [texts[0] for texts in written.by_image.values()],
        list(paired.values()),
    )
    _warn_of_copies(captions, wanted_groups)
    return captions, wanted_groups


def _warn_of_copies(captions: list[str], groups: list[list[str]]) -> None:
    """A good model repeats a person's caption now and then, but not for half the images."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.casefold()))

    pairs = zip(captions, groups, strict=True)
    copies = sum(letters(caption) in map(letters, group) for caption, group in pairs)
    if 2 * copies >= len(captions):
        logger.warning(
            "%d of the %d results are copies of their references. If people wrote them, these are "
            "not a model's scores: check the results, or --result-column.",
            *(copies, len(captions)),
        )


def _read(value: Any, role: str) -> _Texts:
    if _is_coco_document(value):
        value = value["annotations"]
    if isinstance(value, str | bytes | os.PathLike) or not isinstance(value, Iterable):
        raise CaptionError(
            f"The {role} must be {_FORMS}, but are {value!r:.80}. To score files, give "
            "the paths of both."
        )
    entries: Iterable[tuple[Any, Any]]
    if isinstance(value, Mapping):
        entries, has_ids = value.items(), True
    else:
        items = list(value)
        has_ids = bool(items) and all(isinstance(i, Mapping) and "image_id" in i for i in items)
        entries = ((item["image_id"], item) for item in items) if has_ids else enumerate(items)
    by_image: dict[str, list[str]] = {}
    for image, texts in entries:
        by_image.setdefault(_id(image), []).extend(_texts(texts, f"{role} of image {image}"))
    if not by_image:
        raise CaptionError(f"The {role} are empty. Give at least one image.")
    return _Texts(by_image, has_ids)


def _texts(value: Any, place: str) -> list[str]:
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Caption)
    return [_text(item, place) for item in (value if several else [value])]


def _text(value: Any, place: str) -> str:
    text = value.get("caption") if isinstance(value, Mapping) else value
    text = text.text if isinstance(text, Caption) else text
    if not isinstance(text, str):
        raise CaptionError(
            f'The {place} hold {value!r:.80}. Give text, or a record whose "caption" is text.'
        )
    return text


def _id(image: Any) -> str:
    """JSON turns the key 42 into "42", and a spreadsheet into 42.0: all are one image."""
    is_whole = isinstance(image, numbers.Real) and float(image).is_integer()
    return str(int(image) if is_whole else image)


def _check_same_form(results: _Texts, references: _Texts) -> None:
    if results.has_ids != references.has_ids:
        named, plain = ("results", "references") if results.has_ids else ("references", "results")
        raise CaptionError(
            f"The {named} have image ids and the {plain} have none, so they cannot be paired. "
            "Give ids with both, or two lists in the same order."
        )
    if not results.has_ids and len(results.by_image) != len(references.by_image):
        raise CaptionError(
            f"Got {len(results.by_image)} captions but references for {len(references.by_image)} "
            "images. Give one caption and one list of references for each image."
        )


def _is_coco_document(value: Any) -> bool:
    return isinstance(value, Mapping) and isinstance(value.get("annotations"), list)


def _by_file_name(references: Any, by_id: dict[str, list[str]]) -> dict[str, list[str]]:
    """Results may name a COCO document's images by file, where only one image has that name."""
    images = references.get("images") if _is_coco_document(references) else None
    ids: dict[str, set[str]] = {}
    for image in images if isinstance(images, list) else ():
        if isinstance(image, Mapping) and isinstance(name := image.get("file_name"), str):
            for form in (name, PurePath(name).name, PurePath(name).stem):
                ids.setdefault(form, set()).add(_id(image.get("id")))
    return {name: by_id.get(found.pop(), []) for name, found in ids.items() if len(found) == 1}
