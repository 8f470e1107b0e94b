"""Finding the photo that a name means."""

from __future__ import annotations

import abc
import filecmp
import functools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from keras_caption.images.folders import visible_files
from keras_caption.images.photos import is_image_name, is_raw_name
from keras_caption.readers.conventions import split_within, unguarded
from keras_caption.storage.manifest import Skipped

_ANNOTATION_FOLDER = re.compile(r"annotations?|captions?|labels?|splits?|.*text", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|\w+:/")
# Label Studio puts this before the name of every photo that is uploaded to it.
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
PADDED_NUMBER = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)")

# A photo's name, and its split if that is known.
Wanted = tuple[str, str | None]


def clean_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip().lstrip("\ufeff").replace("\\", "/"))
    is_possible = name and not re.search("[\0\ud800-\udc7f\udd00-\udfff]", name)
    return posixpath.normpath(name) if is_possible else ""


def is_absolute(name: str) -> bool:
    return bool(_ABSOLUTE.match(name))


def without_raw_twins(paths: Sequence[str]) -> list[str]:
    """A camera may save one picture as both `a.NEF` and `a.jpg`."""
    stems = {path.rpartition(".")[0] for path in paths if not is_raw_name(path)}
    return [path for path in paths if not is_raw_name(path) or path.rpartition(".")[0] not in stems]


class Finder(Protocol):
    """Gives each name its photo. `remedy` is for a table of which no field leads to any."""

    remedy: str

    def find(self, wanted: Sequence[Wanted]) -> list[str | Skipped]: ...


class NameIndex(abc.ABC):
    """Looks a name up as it is, then in any folder, ignoring case and a missing extension."""

    @abc.abstractmethod
    def _paths(self) -> Iterable[str]: ...

    @abc.abstractmethod
    def _exact(self, name: str) -> str | None: ...

    @abc.abstractmethod
    def _one(self, paths: list[str], name: str, split: str | None) -> str | Skipped:
        """Chooses among the paths that fit a name equally well."""

    def find(self, wanted: Sequence[Wanted]) -> list[str | Skipped]:
        """Takes a table's names together, because they show whether its folders are real."""
        matches = [self._matches(name) for name, _ in wanted]
        if any(paths and not agrees for paths, agrees in matches):
            written = _WrittenFolders([name for name, _ in wanted], matches)
            matches = [
                (paths if agrees or written.may_have_moved(name, self._folders) else [], True)
                for (name, _), (paths, agrees) in zip(wanted, matches, strict=True)
            ]
        return [self._one(paths, *each) for each, (paths, _) in zip(wanted, matches, strict=True)]

    def _matches(self, name: str) -> tuple[list[str], bool]:
        """The files of that name whose folders agree best with it, and whether they do at all."""
        for spelling in spellings(name) if name else ():
            if path := self._exact(spelling):
                return [path], True
            *folders, base = _folded(spelling).split("/")
            if paths := self._by_name.get(base) or self._by_number.get(base):
                shared = [_shared_ending(folders, _folded(p).split("/")[:-1]) for p in paths]
                most = max(shared)
                best = [path for path, count in zip(paths, shared, strict=True) if count == most]
                return best, bool(most) or not folders
        return [], True

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self._paths():
            base = _folded(posixpath.basename(path))
            paths[base].append(path)
            if is_image_name(base):
                paths[base.rpartition(".")[0]].append(path)
        return paths

    @functools.cached_property
    def _by_number(self) -> dict[str, list[str]]:
        """COCO's id 9 means `000000000009.jpg`, and spreadsheets drop leading zeros."""
        paths: dict[str, list[str]] = defaultdict(list)
        for name, named in self._by_name.items():
            if match := PADDED_NUMBER.fullmatch(name):
                paths[match[1]] += named
        return paths

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {_parent(path) for paths in self._by_name.values() for path in paths}


class PhotoFolder(NameIndex):
    """The photos in a folder and below it."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def _paths(self) -> Iterable[str]:
        files = visible_files(self._root)
        return (str(path) for path in files if is_image_name(path.name) and path.is_file())

    def _exact(self, name: str) -> str | None:
        path = posixpath.join(self._root, name)
        # Path.is_file raises on an over-long name.
        return posixpath.normpath(path) if os.path.isfile(path) else None  # noqa: PTH113

    def _one(self, paths: list[str], name: str, split: str | None) -> str | Skipped:
        if len(paths) > 1:
            paths = without_raw_twins(paths)
        if len(paths) > 1 and split:
            paths = [p for p in paths if split in map(split_within, self._parts(p))] or paths
        if not paths:
            return Skipped(name, "The image file is missing.")
        # Kaggle's Flickr30k holds every photo twice.
        if other := next((p for p in paths[1:] if not filecmp.cmp(paths[0], p, False)), None):
            first, second = ("/".join(self._parts(path)) for path in (paths[0], other))
            advice = "Write it in full, or use --images."
            return Skipped(name, f"The name fits both {first} and {second}. {advice}")
        return paths[0]

    def _parts(self, path: str) -> tuple[str, ...]:
        return Path(path).relative_to(self._root).parts


class PhotoFinder:
    """Uses the nearest folder that has any of a table's photos, so that namesakes stay out."""

    remedy = "Give their folder with --images, or name the column with --image-column."

    def __init__(self, folders: Sequence[PhotoFolder]) -> None:
        self._folders = folders

    def find(self, wanted: Sequence[Wanted]) -> list[str | Skipped]:
        for folder in self._folders:
            found = folder.find(wanted)
            if any(isinstance(path, str) for path in found):
                break
        return found


class Photos:
    """Where the photos of a source may be. Each folder is listed once at most."""

    def __init__(self, source: Path, images: Path | None) -> None:
        self.top = (images or (source if source.is_dir() else source.parent)).resolve()
        self._is_given = images is not None
        self._folder = functools.cache(PhotoFolder)

    def near(self, annotations: Path) -> PhotoFinder:
        own = (annotations if annotations.is_dir() else annotations.parent).resolve()
        above = [own.parent] if _ANNOTATION_FOLDER.fullmatch(own.name) else []
        roots = [self.top] if self._is_given else dict.fromkeys([own, *above, self.top])
        return PhotoFinder([self._folder(root) for root in roots])


class _WrittenFolders:
    """What a table's names say about its folders: a missing 2023/1.jpg is not 2024/1.jpg."""

    def __init__(self, names: list[str], matches: list[tuple[list[str], bool]]) -> None:
        self._by_base: dict[str, set[str]] = defaultdict(set)
        self._are_real = False
        for name, (paths, agrees) in zip(names, matches, strict=True):
            if "/" in name:
                folder, base = posixpath.split(_folded(name))
                self._by_base[base].add(folder)
                self._are_real |= bool(paths) and agrees

    def may_have_moved(self, name: str, on_disk: set[str]) -> bool:
        """Whether the name's folder is from another time or computer, and so says nothing."""
        is_reused = len(self._by_base[posixpath.basename(_folded(name))]) > 1
        return not (self._are_real or is_reused or _parent(name) in on_disk)


def spellings(name: str) -> Iterator[str]:
    """The name, then what is left of it without the marks of a URL, a tool or a spreadsheet."""
    yield name
    address = re.sub(r"^.*/\?d=|^file:/+(?=/)", "", unguarded(name))
    bare = clean_name(unquote(address.partition("?")[0]))
    yield from filter(name.__ne__, dict.fromkeys([bare, _UPLOAD_PREFIX.sub("", bare)]))


def _parent(path: str) -> str:
    return _folded(posixpath.basename(posixpath.dirname(path)))


def _shared_ending(first: list[str], second: list[str]) -> int:
    return len(os.path.commonprefix([first[::-1], second[::-1]]))


def _folded(name: str) -> str:
    # macOS stores accents decomposed, and spreadsheets composed.
    return unicodedata.normalize("NFC", name).casefold()
