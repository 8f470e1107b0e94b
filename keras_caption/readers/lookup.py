"""Finding the photo that a name means."""

from __future__ import annotations

import filecmp
import functools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from keras_caption.images.folders import visible_files
from keras_caption.images.photos import is_image_name, is_raw_name
from keras_caption.readers.conventions import split_within, unguarded
from keras_caption.storage.manifest import Skipped

_ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|labels?|splits?|.*text", re.IGNORECASE)
# Label Studio puts this before the name of every photo that is uploaded to it.
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
# COCO's id 9 means `000000000009.jpg`, and spreadsheets drop leading zeros.
PADDED_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)")

# A photo's name, and its split if that is known.
Wanted = tuple[str, str | None]
# Gives each name its photo, or the reason why it has none.
Finder = Callable[[Sequence[Wanted]], Sequence[str | Skipped]]


def clean_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip().lstrip("\ufeff").replace("\\", "/"))
    is_possible = name and not re.search("[\0\ud800-\udc7f\udd00-\udfff]", name)
    return posixpath.normpath(name) if is_possible else ""


def is_absolute(name: str) -> bool:
    return bool(re.match(r"/|\w+:/", name))


def without_raw_twins(paths: Sequence[str]) -> list[str]:
    """A camera may save one picture as both `a.NEF` and `a.jpg`."""
    stems = {path.rpartition(".")[0] for path in paths if not is_raw_name(path)}
    return [path for path in paths if not is_raw_name(path) or path.rpartition(".")[0] not in stems]


def spellings(name: str) -> list[str]:
    """The name, then what is left of it without the marks of a URL, a tool or a spreadsheet."""
    address = re.sub(r"^.*/\?d=|^file:/+(?=/)", "", unguarded(name))
    bare = clean_name(unquote(address.partition("?")[0]))
    return list(filter(None, dict.fromkeys([name, bare, _UPLOAD_PREFIX.sub("", bare)])))


class NameIndex:
    """Finds paths by their last part, in any case, with or without extension and leading zeros."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.folders: set[str] = set()
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_number: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            *folders, base = _parts(path)
            self.folders.update(folders[-1:])
            for name in {base, base.rpartition(".")[0] if is_image_name(base) else base}:
                self._by_name[name].append(path)
                if number := PADDED_NUMBER.fullmatch(name):
                    self._by_number[number[1]].append(path)

    def matches(self, name: str) -> tuple[list[str], bool]:
        """The paths whose folders agree best with the name's, and whether they do at all."""
        *folders, base = _parts(name)
        paths = self._by_name.get(base) or self._by_number.get(base, [])
        shared = [len(os.path.commonprefix([folders[::-1], _parts(p)[-2::-1]])) for p in paths]
        most = max(shared, default=0)
        best = [path for path, count in zip(paths, shared, strict=True) if count == most]
        return best, bool(most) or not folders


class PhotoFolder:
    """The photos in a folder and below it. It is listed only if a name is no path from it."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def find(self, wanted: Sequence[Wanted]) -> list[str | Skipped]:
        """A name's folders are ignored only if those of a whole table are from another computer.

        So a missing 2023/1.jpg is not 2024/1.jpg.
        """
        matches = {name: self._matches(name) for name, _ in wanted}
        written = {tuple(_parts(name)): match for name, match in matches.items() if "/" in name}
        are_real = any(paths and agrees for paths, agrees in written.values())
        are_real |= len({parts[-1] for parts in written}) < len(written)
        found = []
        for name, split in wanted:
            paths, agrees = matches[name]
            if not agrees and (are_real or set(_parts(name)[-2:-1]) & self._index.folders):
                paths = []
            found.append(self._one(paths, name, split))
        return found

    @functools.cached_property
    def _index(self) -> NameIndex:
        files = visible_files(self._root)
        return NameIndex(str(path) for path in files if is_image_name(path.name) and path.is_file())

    def _matches(self, name: str) -> tuple[list[str], bool]:
        for spelling in spellings(name):
            # Path.is_file raises on an over-long name.
            if os.path.isfile(path := posixpath.join(self._root, spelling)):  # noqa: PTH113
                return [posixpath.normpath(path)], True
            if (match := self._index.matches(spelling))[0]:
                return match
        return [], True

    def _one(self, paths: list[str], name: str, split: str | None) -> str | Skipped:
        if len(paths) < 2:
            return paths[0] if paths else Skipped(name, "The image file is missing.")
        inside = {path: os.path.relpath(path, self._root) for path in without_raw_twins(paths)}
        of_split = [p for p in inside if split and split in map(split_within, inside[p].split("/"))]
        first, *others = of_split or inside
        # Kaggle's Flickr30k holds every photo twice.
        if other := next((path for path in others if not filecmp.cmp(first, path, False)), None):
            advice = "Write it in full, or use --images."
            return Skipped(
                name, f"The name fits both {inside[first]} and {inside[other]}. {advice}"
            )
        return first


class Photos:
    """Where the photos of a source may be. Each folder is listed once at most."""

    def __init__(self, source: Path, images: Path | None) -> None:
        self.top = (images or (source if source.is_dir() else source.parent)).resolve()
        self._is_given = images is not None
        self._folder = functools.cache(PhotoFolder)

    def near(self, annotations: Path) -> Finder:
        """Uses the nearest folder that has any of a table's photos, so that namesakes stay out."""
        own = (annotations if annotations.is_dir() else annotations.parent).resolve()
        above = [own.parent] if _ANNOTATION_FOLDER.fullmatch(own.name) else []

        def find(wanted: Sequence[Wanted]) -> list[str | Skipped]:
            for root in [self.top] if self._is_given else dict.fromkeys([own, *above, self.top]):
                found = self._folder(root).find(wanted)
                if any(isinstance(path, str) for path in found):
                    break
            return found

        return find


def _parts(name: str) -> list[str]:
    # macOS stores accents decomposed, and spreadsheets composed.
    return unicodedata.normalize("NFC", name).casefold().split("/")
