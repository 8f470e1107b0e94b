"""Finding the file that an annotation means."""

from __future__ import annotations

import filecmp
import functools
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from keras_caption.data.images import is_image_name, visible_files
from keras_caption.data.manifest import Skipped
from keras_caption.data.readers.annotations import Item, split_named


class ImageFolder:
    """Looks a name up as a path, then anywhere below, ignoring case and a missing extension."""

    def __init__(self, root: Path, reused_names: set[str]) -> None:
        self.root = root
        self._reused_names = reused_names

    def find(self, item: Item) -> str | Skipped:
        direct = posixpath.join(self.root, item.name)
        if os.path.isfile(direct):  # noqa: PTH113 - Path.is_file raises on an over-long name
            return posixpath.normpath(direct)
        paths = self._closest(item.name)
        if len(paths) > 1 and item.split:
            paths = [p for p in paths if item.split in map(split_named, self._parts(p))] or paths
        if not paths:
            return Skipped(item.name, "The image file is missing.")
        # Kaggle's Flickr30k holds every photo twice.
        if other := next((p for p in paths[1:] if not filecmp.cmp(paths[0], p, False)), None):
            first, second = ("/".join(self._parts(path)) for path in (paths[0], other))
            return Skipped(
                item.name,
                f"The name fits both {first} and {second}. Write it in full, or use --images.",
            )
        return paths[0]

    def _closest(self, name: str) -> list[str]:
        """The files of that name whose folders agree best with those in the name."""
        *folders, base = _folded(name).split("/")
        paths = self._by_name.get(base, [])
        if not folders or not paths:
            return paths
        agreement = [_shared_ending(folders, _folded(path).split("/")[:-1]) for path in paths]
        # A missing cats/1.jpg must not get dogs/1.jpg, but a path from another computer may differ.
        if not max(agreement) and (base in self._reused_names or folders[-1] in self._folders):
            return []
        return [
            path for path, count in zip(paths, agreement, strict=True) if count == max(agreement)
        ]

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in visible_files(self.root):
            if is_image_name(path.name) and path.is_file():
                paths[_folded(path.name)].append(str(path))
                paths[_folded(path.stem)].append(str(path))
        return paths

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {_folded(p.split("/")[-2]) for paths in self._by_name.values() for p in paths}

    def _parts(self, path: str) -> tuple[str, ...]:
        return Path(path).relative_to(self.root).parts


def reused_names(names: Iterable[str]) -> set[str]:
    """File names that the annotations use in more than one folder."""
    first_folder: dict[str, str] = {}
    parts = (posixpath.split(_folded(name)) for name in names if "/" in name)
    return {base for folder, base in parts if first_folder.setdefault(base, folder) != folder}


def _shared_ending(first: list[str], second: list[str]) -> int:
    count = 0
    for one, other in zip(reversed(first), reversed(second), strict=False):
        if one != other:
            break
        count += 1
    return count


def _folded(name: str) -> str:
    # macOS stores accents decomposed, and spreadsheets composed.
    return unicodedata.normalize("NFC", name).casefold()
