"""How a table or a page names a photo, so that both can move with their folder."""

from __future__ import annotations

import functools
import os
import unicodedata
from pathlib import Path

from keras_caption.files import PathLike


class PhotoNames:
    """Names relative to the folder of `file`."""

    def __init__(self, file: PathLike):
        self._folder = os.path.abspath(Path(file).parent)  # noqa: PTH100 - links must stay
        self._real_folder = functools.lru_cache(maxsize=1024)(os.path.realpath)

    def name(self, photo: Path) -> str:
        try:
            name = os.path.relpath(photo, self._folder)
            # `..` leaves the folder that a link leads to, not the one that holds the link.
            if os.pardir in (*photo.parts, name.partition(os.sep)[0]):
                name = os.path.relpath(self.real(photo), self._real_folder(self._folder))
        except ValueError:  # Windows has no path from one drive to another.
            name = self.real(photo)
        # Readers drop the spaces at the start of a cell.
        return ("./" if name[0].isspace() else "") + name.replace(os.sep, "/")

    def key(self, name: str) -> str:
        """The same for every spelling of one photo's name, from any operating system."""
        path = Path(self._folder, name.replace("\\", "/"))
        real = self.real(path.with_name(path.name.strip()) if path.stem.strip(". ") else path)
        return unicodedata.normalize("NFC", os.path.normcase(real))

    def real(self, path: Path) -> str:
        """The path without links to folders. A photo that is itself a link keeps its name."""
        return f"{self._real_folder(path.parent).rstrip(os.sep)}{os.sep}{path.name}"
