"""The folder of `--attention`: a picture for each photo, and never in place of a user's file."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from keras_caption.storage.files import PathLike
from keras_caption.storage.outputs import Output
from keras_caption.visualization.attention import AttentionPicture, is_attention_picture

# The suffix keeps a picture from replacing its photo.
_SUFFIX = ".attention.png"


class AttentionFolder:
    def __init__(
        self, folder: PathLike, photos: Iterable[Path], draw: Callable[[Path], AttentionPicture]
    ):
        self._draw = draw
        # Where the pictures lie among the photos, a second run finds those of the first.
        self.photos = [photo for photo in photos if not _is_earlier_picture(photo)]
        self.outputs = [Output(folder, "--attention", folder=True)]
        self._paths: dict[Path, deque[Path]] = defaultdict(deque)
        taken: set[str] = set()
        for photo in self.photos:
            names = (f"{photo.stem}{f'-{n}' if n > 1 else ''}{_SUFFIX}" for n in itertools.count(1))
            name = next(name for name in names if name.casefold() not in taken)
            taken.add(name.casefold())
            self._paths[photo].append(Path(folder, name))
            self.outputs.append(Output(Path(folder, name), "--attention", is_attention_picture))

    def add(self, photo: Path) -> None:
        self._draw(photo).save(self._paths[photo].popleft())


def _is_earlier_picture(photo: Path) -> bool:
    with suppress(Exception):  # Then it is a damaged photo, and is reported as one.
        return photo.name.endswith(_SUFFIX) and photo.is_file() and is_attention_picture(photo)
    return False
