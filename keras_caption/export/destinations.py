"""Putting a finished export in its place without harming what is there.

Each function refuses a bad place at once, yields where to write, and publishes on success.
"""

from __future__ import annotations

import fnmatch
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.export.bundle import COMPANIONS, FORMAT, METADATA_FILE, MODEL_FILE
from keras_caption.export.warmup import WARMUP_FILE

_SAVED_MODEL_FILES = ("saved_model.pb", "fingerprint.pb", "variables/variables.*", WARMUP_FILE)


@contextmanager
def saved_model_folder(target: Path) -> Iterator[Path]:
    """Replaces an earlier SavedModel, but nothing else."""
    _refuse_file(target)
    for path in target.rglob("*"):
        name = path.relative_to(target).as_posix()
        if not path.is_dir() and not any(fnmatch.fnmatch(name, own) for own in _SAVED_MODEL_FILES):
            raise CaptionError(
                f"{target} holds {name}, which is not part of a SavedModel. "
                f"Export to a new folder, such as {target / str(_next_number(target))}."
            )
    with _staging(target.parent) as staged:
        yield staged
        if target.exists():
            target.rename(staged.with_name("replaced"))
        staged.rename(target)


class NextVersion:
    """A server's next numbered folder. The number is taken last, so exports may overlap."""

    def __init__(self, root: Path):
        self.root = self.path = root

    @contextmanager
    def folder(self) -> Iterator[Path]:
        _refuse_file(self.root)
        if (self.root / "saved_model.pb").exists():
            raise CaptionError(f"{self.root} is one version of a model. Name the folder above it.")
        with _staging(self.root) as staged:
            yield staged
            self.path = staged.rename(self.root / str(_next_number(self.root)))


@contextmanager
def bundle_folder(target: Path) -> Iterator[Path]:
    """Yields the model file's path. Replaces an earlier bundle's files, and leaves any others."""
    _refuse_file(target)
    names, metadata = (*COMPANIONS, MODEL_FILE), target / METADATA_FILE
    taken = [name for name in names if (target / name).exists()]
    if taken and not (metadata.is_file() and f'"{FORMAT}"'.encode() in metadata.read_bytes()):
        raise CaptionError(
            f"{target / taken[0]} is not from an earlier export, and would be overwritten. "
            "Move it, or export to another folder."
        )
    with _staging(target if target.exists() else target.parent) as staged:
        yield staged / MODEL_FILE
        if target.exists():
            for name in names:
                (staged / name).replace(target / name)
        else:
            staged.rename(target)


@contextmanager
def bundle_file(target: Path) -> Iterator[Path]:
    """One file, with its companions appended as a zip archive, as is usual for TFLite."""
    if target.is_dir():
        raise CaptionError(f"{target} is a folder. Choose another name for the file.")
    with _staging(target.parent) as staged:
        yield staged / target.name
        with zipfile.ZipFile(staged / target.name, "a") as archive:
            for name in COMPANIONS:
                archive.write(staged / name, name)
        (staged / target.name).replace(target)


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    """A new path on the target's file system, under a name that a server takes for no version."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent) as folder:
        yield Path(folder, "export")


def _next_number(root: Path) -> int:
    return 1 + max((int(p.name) for p in root.iterdir() if p.name.isdecimal()), default=0)


def _refuse_file(target: Path) -> None:
    if target.exists() and not target.is_dir():
        raise CaptionError(f"{target} is a file, but this export is a folder. Choose another name.")
