"""COCO captions JSON."""

from __future__ import annotations

import contextlib
import io
from pathlib import Path
from typing import Any

from keras_caption.data.readers.annotations import Annotations
from keras_caption.data.readers.text import NotAnnotations
from keras_caption.errors import CaptionError


def read_coco(document: dict[str, Any], into: Annotations) -> None:
    images, captions = index_coco(document, into.path)
    for image_id, image in images.items():
        name = image.get("file_name")
        name = name if isinstance(name, str) else ""
        into.add(f"image {image_id}", name, captions.get(image_id, []), image_id=image_id)
    for image_id in captions:
        if image_id not in images:
            into.skip(f"image {image_id}", 'It has captions but is not in the list of "images".')


def index_coco(document: Any, path: Path) -> tuple[dict[Any, dict], dict[Any, list[str]]]:
    """The image records and the captions, both by image id."""
    from pycocotools.coco import COCO

    annotations = _checked_annotations(document, path)
    images = _checked_images(document, path)
    coco = COCO()
    # Home-made files often lack annotation ids, which the index insists on.
    numbered = [{**annotation, "id": number} for number, annotation in enumerate(annotations)]
    coco.dataset = {"images": images, "annotations": numbered}
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco.imgs, {
        image_id: [annotation.get("caption") or "" for annotation in group]
        for image_id, group in coco.imgToAnns.items()
    }


def is_image_id(value: object) -> bool:
    return isinstance(value, int | str) and not isinstance(value, bool)


def _checked_annotations(document: Any, path: Path) -> list[dict]:
    annotations = document.get("annotations") if isinstance(document, dict) else None
    if not isinstance(annotations, list) or not any(
        isinstance(annotation, dict) and "caption" in annotation for annotation in annotations
    ):
        raise NotAnnotations(
            f'{path} is not COCO captions JSON: it has no "annotations" with a "caption". '
            "Use a file such as captions_val2017.json."
        )
    for number, annotation in enumerate(annotations, 1):
        if not (
            isinstance(annotation, dict)
            and is_image_id(annotation.get("image_id"))
            and isinstance(annotation.get("caption"), str | None)
        ):
            raise CaptionError(
                f'{path}: annotation {number} needs an "image_id" and a "caption" that is text; '
                f"got {annotation!r:.120}."
            )
    return annotations


def _checked_images(document: dict[str, Any], path: Path) -> list[dict]:
    images = document.get("images", [])
    if not isinstance(images, list):
        raise CaptionError(f'{path}: "images" must be a list; got {images!r:.120}.')
    names: dict[Any, Any] = {}
    for number, image in enumerate(images, 1):
        if not (isinstance(image, dict) and is_image_id(image.get("id"))):
            raise CaptionError(f'{path}: image {number} needs an "id"; got {image!r:.120}.')
        if names.setdefault(image["id"], image.get("file_name")) != image.get("file_name"):
            raise CaptionError(f"{path}: two images have the id {image['id']!r}. Renumber one.")
    return images
