"""From the paths that a user names to the photos in them, and a count of everything else."""

from __future__ import annotations

import fnmatch
import functools
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from keras_caption.images.photos import is_image_name
from keras_caption.storage.files import PathLike

logger = logging.getLogger(__name__)

# Folders that a photo manager keeps for itself, with thumbnails of every photo.
MANAGED_SUFFIXES = (
    *(".photoslibrary", ".photolibrary", ".migratedphotolibrary", ".aplibrary"),
    *(".lrdata", ".lrlibrary", ".cocatalog"),
)
# What archivers, network drives and Windows keep among photos: thumbnails and deleted files.
_SYSTEM_FOLDERS = {
    *("__macosx", "@eadir", "@__thumb", "@recycle", "@recently-snapshot", "#recycle"),
    *("#snapshot", "$recycle.bin", "system volume information"),
}
_VIDEOS = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".3gp"),
)
# These describe photos, so nobody expects a caption for them.
_COMPANIONS = (".xmp", ".txt", ".json", ".jsonl", ".csv", ".tsv", ".html", ".aae")
_SKIPPED = "matching --skip"  # files and whole folders


@dataclass
class Found:
    files: list[str] = field(default_factory=list)  # A Path for each would slow `find` by a third.
    problems: dict[Path, str] = field(default_factory=dict)
    passed_over: Counter[str] = field(default_factory=Counter)  # by kind, as in "video"

    @functools.cached_property
    def photos(self) -> list[Path]:
        return list(map(Path, self.files))

    def passed_over_line(self) -> str:
        """Such as "Passed over: 2 videos, 1 PDF.", or nothing."""
        kinds = [
            f"{count} {kind}{'s' if count > 1 and kind != _SKIPPED else ''}"
            for kind, count in self.passed_over.most_common()
        ]
        return f"Passed over: {', '.join(kinds)}." if kinds else ""


def find_photos(paths: PathLike | Iterable[PathLike], skip: str | Iterable[str] = ()) -> Found:
    """The photos in order. A file that is named is taken for a photo, whatever its suffix.

    Args:
        skip: Globs, in any letter case. One without a slash is matched against the name of each
            file and subfolder, and one with a slash against the end of its path.
    """
    found, is_skipped = Found(), _matcher([skip] if isinstance(skip, str) else skip)
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        before = len(found.files), len(found.problems)
        if not os.path.exists(path):  # noqa: PTH110 - this one never raises
            found.problems[path] = f"{path} does not exist. Check the path."
        elif path.is_dir():
            for file in _walk(path, {os.path.realpath(path)}, found, is_skipped):
                if is_image_name(file):
                    found.files.append(file)
                elif not file.lower().endswith(_COMPANIONS):
                    found.passed_over[_kind(Path(file).suffix.lower())] += 1
            if before == (len(found.files), len(found.problems)):
                found.problems[path] = f"There are no photos in {path}. Check the path."
        elif is_skipped(path.name, path.parent):
            found.passed_over[_SKIPPED] += 1
        else:
            found.files.append(str(path))
    return found


def is_in_library(key: str) -> bool:
    """For a path from another listing than ours: whether a walk would enter all of its folders."""
    names = key.lower().split("/")
    return not any(
        name.startswith(".") or name.endswith(MANAGED_SUFFIXES) or name in _SYSTEM_FOLDERS
        for name in names
    )


def find_images(folder: PathLike) -> list[Path]:
    """Every image file in a folder and below it, sorted."""
    return sorted(path for path in visible_files(folder) if is_image_name(path.name))


def visible_files(folder: PathLike) -> list[Path]:
    """The files in a folder, and then those in each subfolder."""
    found = Found()
    files = list(map(Path, _walk(Path(folder), {os.path.realpath(folder)}, found, _matcher(()))))
    for problem in found.problems.values():
        logger.warning("%s", problem)
    # A pipe that is named as a photo is listed, so that it is reported when it is opened.
    kept = (path for path in files if is_image_name(path.name) or _is_file_or_dead_link(path))
    return sorted(kept, key=lambda path: (path.parts[:-1], path.name))


def _walk(
    folder: Path, entered: set[str], found: Found, is_skipped: Callable[[str, Path], bool]
) -> Iterator[str]:
    """Sorted, and without hidden files. A linked folder is entered once."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted((each.name, _is_folder(each)) for each in listing)
    except OSError as error:
        found.problems[folder] = (
            f"{folder} cannot be read ({error.strerror}). Check its permissions."
        )
        return
    chosen, prefix = [], str(folder / "_")[:-1]
    for name, is_folder in entries:
        if name.startswith("."):
            continue
        if is_skipped(name, folder):
            found.passed_over[_SKIPPED] += 1
        elif not is_folder:
            chosen.append((name, False))
        elif name.lower().endswith(MANAGED_SUFFIXES):
            found.passed_over["photo manager's own folder"] += 1
        elif name.lower() in _SYSTEM_FOLDERS:
            found.passed_over["system folder"] += 1
        elif (real := os.path.realpath(folder / name)) not in entered:
            entered.add(real)
            chosen.append((name, True))
    for name, is_folder in chosen:
        if is_folder:
            yield from _walk(folder / name, entered, found, is_skipped)
        else:
            yield prefix + name


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a loop of links
        return False


def _is_file_or_dead_link(path: Path) -> bool:
    return os.path.isfile(path) or not os.path.exists(path)  # noqa: PTH110, PTH113 - never raise


def _kind(suffix: str) -> str:
    if suffix in _VIDEOS:
        return "video"
    return "PDF" if suffix == ".pdf" else f"unknown {suffix} file".replace("  ", " ")


def _matcher(patterns: Iterable[str]) -> Callable[[str, Path], bool]:
    globs = [Path(pattern).as_posix() for pattern in patterns]
    if not globs:
        return lambda *_: False
    names = [fnmatch.translate(glob) for glob in globs if "/" not in glob]
    ends = [fnmatch.translate(f"*/{glob.lstrip('/')}") for glob in globs if "/" in glob]
    name, end = (re.compile("|".join(each) or "(?!)", re.IGNORECASE) for each in (names, ends))
    whole = functools.cache(lambda folder: folder.absolute().as_posix().rstrip("/"))
    return lambda file, folder: bool(
        name.match(file) or ends and end.match(f"{whole(folder)}/{file}")
    )
