"""From the paths that a user names to the photos that they hold."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from keras_caption.data.images import find_images
from keras_caption.files import PathLike


def find_photos(paths: Iterable[PathLike]) -> tuple[list[Path], dict[Path, str]]:
    """The photos in order, and what is wrong with each path that gives none."""
    photos, problems = [], {}
    for path in map(Path, paths):
        if not path.exists():
            problems[path] = f"{path} does not exist. Check the path."
        elif found := find_images(path) if path.is_dir() else [path]:
            photos += found
        else:
            problems[path] = f"There are no photos in {path}. Check the path."
    return photos, problems
