"""The two files that `score` compares. Neither needs images."""

from __future__ import annotations

from pathlib import Path

from keras_caption.data.readers.coco import index_coco, is_image_id
from keras_caption.data.readers.text import parse_json, read_text
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike

_RESULT = '{"image_id": 42, "caption": "a dog"}'


def read_references(path: PathLike, encoding: str | None = None) -> dict[int | str, list[str]]:
    """The captions of a COCO captions file by image id, without empty ones."""
    path = Path(path)
    _, captions = index_coco(parse_json(read_text(path, encoding), path), path)
    return {
        image_id: kept
        for image_id, group in captions.items()
        if (kept := [caption for caption in group if caption.strip()])
    }


def read_results(path: PathLike, encoding: str | None = None) -> dict[int | str, str]:
    """The one caption an image of a COCO results file."""
    path = Path(path)
    document = parse_json(read_text(path, encoding), path)
    if not isinstance(document, list) or not document:
        raise CaptionError(
            f"{path} is not COCO results JSON, a list such as [{_RESULT}]. "
            "The results come first and the references second."
        )
    results: dict[int | str, str] = {}
    for number, result in enumerate(document, 1):
        if not (
            isinstance(result, dict)
            and is_image_id(result.get("image_id"))
            and isinstance(result.get("caption"), str)
        ):
            raise CaptionError(
                f"{path}: result {number} must look like {_RESULT}; got {result!r:.120}."
            )
        if result["image_id"] in results:
            raise CaptionError(
                f"{path}: result {number} is a second caption for image {result['image_id']!r}. "
                "Keep one caption an image."
            )
        results[result["image_id"]] = result["caption"]
    return results
