"""How a library's files name a photo, and how a photo is found again under a new name."""

# Strings are several times as quick as paths, and a library may have 100,000 photos.
# ruff: noqa: PTH100, PTH110, PTH116, PTH118, PTH121, PTH206

from __future__ import annotations

import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from keras_caption.storage.files import PathLike


class PhotoNames:
    """Names are relative to a folder, so that it can move. Keys are the same in every file."""

    def __init__(self, folder: PathLike = "."):
        self._folder = os.path.abspath(folder)
        self._real = functools.cache(
            lambda each: os.path.realpath(os.path.join(self._folder, each))
        )
        self._relative = functools.cache(self._relative_folder)

    def key(self, name: PathLike) -> str:
        """The photo's path without links to folders, however a person has spelled it."""
        folder, file = os.path.split(os.fspath(name).replace("\\", "/"))
        return os.path.normcase(f"{self._real(folder).rstrip(os.sep)}{os.sep}{file.strip()}")

    def name(self, photo: PathLike) -> str:
        folder, file = os.path.split(photo)
        name = self._relative(folder) + file
        return f"./{name}" if name[0].isspace() else name  # Readers drop a cell's first spaces.

    def _relative_folder(self, folder: str) -> str:
        try:
            name = os.path.relpath(folder or os.curdir, self._folder)
            # `..` leaves the folder that a link leads to, not the one that holds the link.
            if os.pardir in (*folder.split(os.sep), name.partition(os.sep)[0]):
                name = os.path.relpath(os.path.realpath(folder), self._real(""))
        except ValueError:  # Windows has no path from one drive to another.
            name = os.path.realpath(folder)
        return "" if name == os.curdir else f"{name.replace(os.sep, '/')}/"


def file_state(path: PathLike) -> str:
    """Changes whenever the file does, even if its date is put back. Empty if there is no file."""
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return ""
    except OSError as error:
        return str(error.strerror)
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"


def changed_at(state: str) -> int:
    """When the file last changed, in nanoseconds, by its `file_state`."""
    time = state.rpartition(":")[2]
    return int(time) if time.isdecimal() else 0


def renamings(
    held: Mapping[str, str], found: Mapping[str, Sequence[str]], is_bare: Callable[[str], bool]
) -> dict[str, str]:
    """For each key that takes over what is held under another, that other key.

    Args:
        held: The fingerprint of the picture that each key had.
        found: That of the picture that each key has now, and perhaps its rougher one of version 2.
        is_bare: Whether a key has no row and no sidecar. A new picture there is then another photo,
            and not an edit of the old one.
    """
    lost: dict[str, list[str]] = defaultdict(list)
    for key, picture in held.items():
        if picture not in found[key] if key in found else not os.path.lexists(key):
            lost[picture].append(key)
    # Systems spell accents differently, and macOS finds a file by either spelling.
    spellings = {unicodedata.normalize("NFC", key): key for key in held.keys() - found.keys()}
    moves: dict[str, str] = {}
    reused = set()
    for key, pictures in found.items():
        other = None if key in held else spellings.get(unicodedata.normalize("NFC", key))
        if other and (not os.path.exists(other) or os.path.samefile(other, key)):
            moves[key] = other
        elif held.get(key) not in pictures:
            exact, *rough = (lost[picture] if picture else [] for picture in pictures)
            if candidates := exact or next((each for each in rough if len(each) == 1), []):
                moves[key] = candidates.pop(0)
            elif held.get(key) and pictures[0] and is_bare(key):
                reused.add(key)
    # What was held for a photo that has been written over is kept, under a name that has no photo.
    for key in sorted((moves.keys() & held.keys() | reused) - set(moves.values())):
        parked = f"{key}~"
        while parked in held:
            parked += "~"
        moves[parked] = key
    return moves
