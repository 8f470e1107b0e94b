"""Putting a finished export in its place without harming what is there. Loads no TensorFlow."""

from __future__ import annotations

import fnmatch
import functools
import shutil
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.export import ownership, web
from keras_caption.export.formats import ExportKind
from keras_caption.export.ownership import COMPANIONS, MODEL_FILE, SPLIT_FILES
from keras_caption.export.staging import staging
from keras_caption.files import PathLike, atomic_path
from keras_caption.outputs import Output, check_outputs

_OPTION = "--out"
_OWN_SAVED_MODEL_FILES = (
    *("saved_model.pb", "fingerprint.pb", "variables/variables.*"),
    ownership.WARMUP_FILE,
)
_SAVED_MODEL_FILES = (*_OWN_SAVED_MODEL_FILES, "keras_metadata.pb", "assets/*", "assets.extra/*")


class Destination(ABC):
    """Call `check` before the work, then write the export into the folder that `folder` yields.

    Attributes:
        path: Where the export is, once `folder` has ended.
        model_files: For TFLite, the file that each signature goes to.
    """

    model_files: dict[str, str]

    def __init__(self, path: PathLike):
        self.path = Path(path)
        self._target = self.path.resolve()

    def check(self, overwrite: bool = False, inputs: Iterable[PathLike] = ()) -> None:
        check_outputs(self._outputs(), inputs=inputs, overwrite=overwrite)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with staging(self._staging_parent()) as staged:
            yield staged
            self._publish(staged)

    def _staging_parent(self) -> Path:
        """On the target's own disk, so that publishing is renaming."""
        return self._target.parent

    @abstractmethod
    def _outputs(self) -> Iterator[Output]: ...

    @abstractmethod
    def _publish(self, staged: Path) -> None: ...


class SavedModelFolder(Destination):
    """Replaced as a whole, so it may hold nothing but a SavedModel, even with `overwrite`."""

    def _outputs(self) -> Iterator[Output]:
        yield Output(self.path, _OPTION, folder=True)
        is_ours = functools.cache(lambda: ownership.is_saved_model(self.path))
        for path in self.path.rglob("*"):
            name = path.relative_to(self.path).as_posix()
            if path.is_dir():
                continue
            if not (_matches(name, _SAVED_MODEL_FILES) and (self.path / "saved_model.pb").exists()):
                raise CaptionError(
                    f"{self.path} holds {name}, which is not part of a SavedModel. "
                    f"Export to a new folder, such as {self.path / _next_number(self.path)}."
                )
            has_our_name = _matches(name, _OWN_SAVED_MODEL_FILES)
            yield Output(path, _OPTION, (lambda _: is_ours()) if has_our_name else None)

    def _publish(self, staged: Path) -> None:
        earlier = staged.with_name("replaced")
        try:
            if self._target.exists():
                self._target.rename(earlier)
            staged.rename(self._target)
        finally:
            if earlier.exists() and not self._target.exists():
                earlier.rename(self._target)


class NextVersion(Destination):
    """A server's next numbered folder. The number is taken last, so exports may overlap."""

    def _outputs(self) -> Iterator[Output]:
        if (self.path / "saved_model.pb").exists():
            raise CaptionError(f"{self.path} is one version of a model. Name the folder above it.")
        yield Output(self.path, _OPTION, folder=True)

    def _staging_parent(self) -> Path:
        return self._target

    def _publish(self, staged: Path) -> None:
        self.path = staged.rename(self.path / _next_number(self.path))


class BundleFolder(Destination):
    """Replaces an earlier bundle's files, and leaves any others."""

    def __init__(self, path: PathLike, split: bool = False, extra_names: Sequence[str] = ()):
        super().__init__(path)
        self.model_files = SPLIT_FILES if split else dict.fromkeys(SPLIT_FILES, MODEL_FILE)
        self._names = [*COMPANIONS, *sorted(set(self.model_files.values())), *extra_names]

    def _outputs(self) -> Iterator[Output]:
        yield Output(self.path, _OPTION, folder=True)
        for name in self._names:
            yield Output(self.path / name, _OPTION, self._is_ours)

    def _is_ours(self, path: Path) -> bool:
        return ownership.is_bundle_part(self.path, path.relative_to(self.path).as_posix())

    def _staging_parent(self) -> Path:
        return self._target if self._target.exists() else self._target.parent

    def _publish(self, staged: Path) -> None:
        ownership.seal(staged, self._names, earlier=self.path)
        if not self._target.exists():
            staged.rename(self._target)
            return
        other_models = {MODEL_FILE, *SPLIT_FILES.values()} - set(self._names)
        outdated = list(filter(self._is_ours, (self.path / name for name in other_models)))
        with ExitStack() as renames:
            for name in self._names:
                shutil.move(staged / name, renames.enter_context(atomic_path(self.path / name)))
        for path in outdated:
            path.unlink()


class BundleFile(Destination):
    """One file, with its companions appended as a zip archive, as is usual for TFLite."""

    def __init__(self, path: PathLike):
        super().__init__(path)
        self.model_files = dict.fromkeys(SPLIT_FILES, self.path.name)

    def _outputs(self) -> Iterator[Output]:
        yield Output(self.path, _OPTION, ownership.is_single_file)

    def _publish(self, staged: Path) -> None:
        ownership.seal(staged, COMPANIONS)
        with zipfile.ZipFile(staged / self.path.name, "a") as archive:
            for name in COMPANIONS:
                archive.write(staged / name, name)
        with atomic_path(self.path) as partial:
            shutil.move(staged / self.path.name, partial)


def choose_destination(path: PathLike, kind: ExportKind, next_version: bool = False) -> Destination:
    """With `next_version`, a SavedModel goes to a numbered folder below `path`."""
    if kind.format == "savedmodel":
        return NextVersion(path) if next_version else SavedModelFolder(path)
    if kind.format == "web":
        return BundleFolder(path, kind.split, web.site_names())
    if Path(path).suffix != ".tflite":
        return BundleFolder(path, kind.split)
    if kind.split:
        raise CaptionError(f"A split export is two files, so {path} cannot hold it. Name a folder.")
    return BundleFile(path)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def _next_number(root: Path) -> str:
    numbers = (int(path.name) for path in root.iterdir() if path.name.isdecimal())
    return str(1 + max(numbers, default=0))
