"""Scoring any system's captions, whether they are files or Python values."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from keras_caption.errors import CaptionError
from keras_caption.metrics.pairing import pair
from keras_caption.metrics.scores import score_captions
from keras_caption.text.wrappers import unwrapped


def score(
    results: Any,
    references: Any = None,
    *,
    meteor: bool = True,
    result_column: str | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    language: str | None = None,
    encoding: str | None = None,
    task: str | None = None,
    files: str | None = None,
    wrappers: str | None = None,
) -> dict[str, float | None]:
    """BLEU, METEOR, ROUGE-L and CIDEr of any system's captions, on coco-caption's scale.

    Args:
        results: One caption for each image: a list, a mapping from image ids, COCO's list of
            `{"image_id": ..., "caption": ...}`, or the path of a file.
        references: One string or several for each image. With a list of results, a list in the
            same order. With ids, a mapping from them, COCO's list of annotations or a whole COCO
            document. With a file, another path, or nothing if that file holds them too. Images
            without a result are left out.
        meteor: False saves starting Java.
        result_column, image_column: The fields of the results' file, where they are unclear.
        caption_column, language: The same for the references' file.
        encoding, task: The same for both files.
        files: Which files to read, if the references are a folder.
        wrappers: "keep" or "remove", for markup, serialised structures and echoed prompts.
    """
    if isinstance(results, str | os.PathLike) and isinstance(references, str | os.PathLike | None):
        from keras_caption.readers.results import read_scored
        from keras_caption.readers.schema import Options

        options = Options(
            encoding=encoding,
            image_column=image_column,
            caption_column=caption_column,
            language=language,
            task=task,
            files=files,
            wrappers=wrappers,
        )
        second = None if references is None else Path(references).expanduser()
        results, references = read_scored(
            Path(results).expanduser(), second, options, result_column
        )
    elif any([result_column, image_column, caption_column, language, encoding, task, files]):
        raise CaptionError("Only `meteor` and `wrappers` apply without files. Leave the rest out.")
    captions, groups = pair(results, references)
    groups = unwrapped(groups, "references", wrappers)
    checked = unwrapped([[caption] for caption in captions], "results", wrappers, groups)
    return score_captions([caption for (caption,) in checked], groups, meteor=meteor)
