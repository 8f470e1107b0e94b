"""Sorting the files of a folder by what they may be, before any is read."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from keras_caption.data.images import is_image_name, visible_files
from keras_caption.data.manifest import MANIFEST_FILE, is_prepared, is_shard_name
from keras_caption.data.readers.formats.files import SUFFIXES
from keras_caption.data.readers.formats.loose_files import TEXT_SIDECARS

# What else downloads such as Flickr8k and COCO hold, some of it very large.
_NOT_CAPTIONS = re.compile(
    r"(readme|licen[cs]e|expertannotations|crowdflowerannotations)\.txt|.*\.lemma\..*|~\$.*"
    r"|(instances|person_keypoints|stuff|panoptic|image_info)_(train|val|test|unlabeled).*\.json",
    re.IGNORECASE,
)
_LANGUAGE_SUFFIX = re.compile(r"\.(?!md|py|sh|gz|db|js|pt|xz)[a-z]{2}")


class Listing:
    """The visible files of a folder and those below it.

    Attributes:
        photos: The photos' names, as paths from the folder.
        text_sidecars, json_sidecars: The files that lie beside a photo of their name, by photo.
        tables: The other files in a format that is read.
        texts: The other files that may hold plain lines.
    """

    def __init__(self, folder: Path) -> None:
        self.photos: list[str] = []
        self.text_sidecars: dict[str, list[Path]] = defaultdict(list)
        self.json_sidecars: dict[str, list[Path]] = defaultdict(list)
        self.tables: list[Path] = []
        self.texts: list[Path] = []
        others = []
        for path in visible_files(folder):
            if is_image_name(path.name):
                self.photos.append(path.relative_to(folder).as_posix())
            elif _may_hold_captions(path):
                others.append(path)
        owners = defaultdict(list)
        for photo in self.photos:
            for key in (photo, photo.rpartition(".")[0]):
                owners[key.casefold()].append(photo)
        for path in others:
            self._sort(path, owners[path.relative_to(folder).with_suffix("").as_posix().casefold()])

    def _sort(self, path: Path, owners: list[str]) -> None:
        suffix = path.suffix.lower()
        if owners and suffix in (*TEXT_SIDECARS, ".json"):
            for photo in owners:
                (self.json_sidecars if suffix == ".json" else self.text_sidecars)[photo].append(
                    path
                )
        elif not _NOT_CAPTIONS.fullmatch(path.name):
            if suffix in SUFFIXES:
                self.tables.append(path)
            if holds_lines(path):
                self.texts.append(path)


def files_beside(path: Path) -> list[Path]:
    """The other files in a file's folder that may have to do with its captions."""
    others = (other for other in sorted(path.parent.iterdir()) if other != path)
    return [other for other in others if other.name[0] != "." and _may_hold_captions(other)]


def holds_lines(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SIDECARS or bool(_LANGUAGE_SUFFIX.fullmatch(path.suffix))


def _may_hold_captions(path: Path) -> bool:
    if is_shard_name(path.name) or (path.name == MANIFEST_FILE and is_prepared(path.parent)):
        return False
    return (path.suffix.lower() in SUFFIXES or holds_lines(path)) and path.is_file()
