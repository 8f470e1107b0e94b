"""Finding the annotations in a folder."""

from __future__ import annotations

import logging
import re
from pathlib import Path

from keras_caption.data.images import is_image_name, visible_files
from keras_caption.data.manifest import MANIFEST_FILE, Skipped, is_prepared, is_shard_name
from keras_caption.data.readers.annotations import Annotations
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.forms import SPREADSHEET_SUFFIXES, read_annotations
from keras_caption.data.readers.split_lists import read_split_list
from keras_caption.data.readers.text import NotAnnotations, read_text
from keras_caption.errors import CaptionError

logger = logging.getLogger(__name__)

_ANNOTATION_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".token")
# What else the official Flickr8k and COCO downloads hold, some of it very large.
_NOT_CAPTIONS = re.compile(
    r"readme|licen[cs]e|.*\.lemma\.|expertannotations|crowdflowerannotations"
    r"|(instances|person_keypoints|stuff|panoptic|image_info)_",
    re.IGNORECASE,
)
_PROBLEMS_SHOWN = 3


def read_folder(folder: Path, options: Options) -> list[Annotations]:
    """The folder's annotation files or, if it has none, the `.txt` files beside its images."""
    images, others = [], []
    for path in visible_files(folder):
        if is_image_name(path.name):
            images.append(str(path))
        elif _may_hold_captions(path):
            others.append(path)
    companions, others = _companions(images, others)
    found, unread = [], {}
    for path in others:
        if _NOT_CAPTIONS.match(path.name) or read_split_list(path, options.encoding):
            continue
        try:
            found.append(read_annotations(path, options))
        except NotAnnotations as error:
            unread[path] = str(error)
    if found:
        for problem in list(unread.values())[:_PROBLEMS_SHOWN]:
            logger.warning("Not read: %s", problem)
        if companions:
            logger.warning("Reading %s, not the .txt files beside the images.", found[0].path)
        return found
    orphans = [path for path in unread if path.suffix.lower() == ".txt"]
    if companions:
        return [_read_companions(folder, images, companions, orphans, options)]
    if options.images and orphans:
        return [_read_text_folder(folder, orphans, options)]
    raise CaptionError(
        f"Found no captions in {folder}. It needs a table with an image and a caption column, a "
        "token file, COCO or Karpathy JSON, metadata.jsonl, or a .txt file beside each image."
        + "".join(f"\n  {problem}" for problem in list(unread.values())[:_PROBLEMS_SHOWN])
    )


def _may_hold_captions(path: Path) -> bool:
    if is_shard_name(path.name) or (path.name == MANIFEST_FILE and is_prepared(path.parent)):
        return False
    is_lock_file = path.name.startswith("~$")
    return path.suffix.lower() in _ANNOTATION_SUFFIXES + SPREADSHEET_SUFFIXES and not is_lock_file


def _companions(images: list[str], files: list[Path]) -> tuple[dict[str, Path], list[Path]]:
    """Each image's own text file, and the files that belong to no image."""
    owners: dict[str, list[str]] = {}
    for image in images if files else ():
        for key in (image, image.rpartition(".")[0]):
            owners.setdefault(key.casefold(), []).append(image)
    companions, others = {}, []
    for path in files:
        owned_by = owners.get(str(path.with_suffix("")).casefold(), [])
        if owned_by and path.suffix.lower() == ".txt":
            companions.update(dict.fromkeys(owned_by, path))
        elif not (owned_by and path.suffix.lower() == ".json"):
            others.append(path)
    return companions, others


def _read_companions(
    folder: Path,
    images: list[str],
    companions: dict[str, Path],
    orphans: list[Path],
    options: Options,
) -> Annotations:
    annotations = Annotations(folder, options.split)
    for image in images:
        name = Path(image).relative_to(folder).as_posix()
        if image in companions:
            _add_text_file(annotations, name, companions[image], options)
        else:
            annotations.skipped.append(Skipped(name, "The image has no .txt file beside it."))
    for path in orphans:
        name = path.relative_to(folder).as_posix()
        annotations.skipped.append(Skipped(name, "The image file of this name is missing."))
    return annotations


def _read_text_folder(folder: Path, files: list[Path], options: Options) -> Annotations:
    """One `.txt` an image, kept apart from the folder given by --images."""
    annotations = Annotations(folder, options.split)
    for path in files:
        name = path.relative_to(folder).with_suffix("").as_posix()
        _add_text_file(annotations, name, path, options)
    return annotations


def _add_text_file(into: Annotations, name: str, path: Path, options: Options) -> None:
    try:
        into.add(path.name, name, read_text(path, options.encoding).split("\n"))
    except NotAnnotations:
        into.skipped.append(Skipped(name, f"{path.name} is not text. Save it as UTF-8."))
