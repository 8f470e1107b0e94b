"""Files that list a split's images, one a line, such as `Flickr_8k.trainImages.txt`."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path

from keras_caption.data.images import is_image_name
from keras_caption.data.readers.annotations import clean_name, split_named
from keras_caption.data.readers.text import read_text


def read_split_list(path: Path, encoding: str | None) -> tuple[str, list[str]] | None:
    """The split and its names, or None if the file is not such a list."""
    split = split_named(path.stem.rpartition(".")[2])
    if not split or path.suffix.lower() != ".txt" or not path.is_file():
        return None
    names = [name for line in read_text(path, encoding).split("\n") if (name := clean_name(line))]
    return (split, names) if all(map(_is_only_a_name, names)) else None


def splits_listed_in(folder: Path, encoding: str | None) -> dict[str, str]:
    """Splits by `list_key`. An image in two lists counts as seen in training."""
    splits: dict[str, str] = {}
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and (listed := read_split_list(path, encoding)):
            split, names = listed
            for key in map(list_key, names):
                if splits.get(key) != "train":
                    splits[key] = split
    return splits


def list_key(name: str) -> str:
    """Flickr30k's lists leave out the extension."""
    return (posixpath.splitext(name)[0] if is_image_name(name) else name).casefold()


def _is_only_a_name(line: str) -> bool:
    return not re.search(r"[\t,;|]", line) and (" " not in line or is_image_name(line))
