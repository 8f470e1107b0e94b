"""Putting a finished export in its place without harming what is there. Loads no TensorFlow.

An export is made in a hidden folder, and takes its place only once it has been checked. A
SavedModel is known as ours by a marker, and a bundle by the `format` in its `metadata.json`.
"""

from __future__ import annotations

import errno
import fnmatch
import functools
import hashlib
import json
import os
import shutil
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from keras_caption.errors import CaptionError
from keras_caption.storage.files import PathLike, atomic_path
from keras_caption.storage.outputs import Output, check_outputs, marker, mentions

BUNDLE_FORMAT = "keras-caption-tflite"
SAVED_MODEL_MARKER = marker("savedmodel")

MODEL_FILE = "captioner.tflite"
SPLIT_FILES = {"encode": "encode.tflite", "search": "search.tflite"}
METADATA_FILE, TOKENS_FILE, SCRIPT_FILE = "metadata.json", "tokens.txt", "caption.py"
COMPANIONS = (METADATA_FILE, TOKENS_FILE, SCRIPT_FILE)
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
MARKER_FILE = "assets.extra/made_by.txt"
SAVED_MODEL_METADATA = "assets.extra/metadata.json"
SAVED_MODEL_FILES = (
    *("saved_model.pb", "fingerprint.pb", "variables/variables.*"),
    *(WARMUP_FILE, MARKER_FILE, SAVED_MODEL_METADATA),
)

_OPTION = "--out"
_OTHER_SAVED_MODEL_FILES = ("keras_metadata.pb", "assets/*", "assets.extra/*")
_OF_ONE_MODEL = ("*.tflite*", "vocabulary.txt")  # The latter held the tokens before version 4.
_PREFIX, _EXPORT, _LOCK = ".partial-", "export", ".lock"
_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class Destination(ABC):
    """Call `check` before the work, then write the export into the folder that `folder` yields.

    Attributes:
        path: Where the export is, once `folder` has ended.
        model_files: For TFLite, the file that each signature goes to.
    """

    model_files: Mapping[str, str] = {}

    def __init__(self, path: PathLike, files: Sequence[str]):
        """`files` are the names that the format writes, or glob patterns where those vary."""
        self.path, self._files = Path(path), files
        self._target = self.path.resolve()

    def check(self, overwrite: bool = False, inputs: Iterable[PathLike] = ()) -> None:
        check_outputs(self._outputs(), inputs=inputs, overwrite=overwrite)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with _staging(self._staging_parent()) as staged:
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
        is_ours = functools.cache(lambda: _is_our_saved_model(self.path))
        for path in self.path.rglob("*"):
            name = path.relative_to(self.path).as_posix()
            if path.is_dir():
                continue
            belongs = _matches(name, (*self._files, *_OTHER_SAVED_MODEL_FILES))
            if not (belongs and (self.path / "saved_model.pb").exists()):
                raise CaptionError(
                    f"{self.path} holds {name}, which is not part of a SavedModel. "
                    f"Export to a new folder, such as {self.path / _next_number(self.path)}."
                )
            has_our_name = _matches(name, self._files)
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

    def __init__(self, path: PathLike, files: Sequence[str], split: bool = False):
        super().__init__(path, files)
        self.model_files = SPLIT_FILES if split else dict.fromkeys(SPLIT_FILES, MODEL_FILE)

    def _outputs(self) -> Iterator[Output]:
        yield Output(self.path, _OPTION, folder=True)
        for pattern in dict.fromkeys([*self._files, *self.model_files.values()]):
            for path in self.path.glob(pattern) if "*" in pattern else [self.path / pattern]:
                yield Output(path, _OPTION, self._is_ours)

    def _is_ours(self, path: Path) -> bool:
        """Whether a file is still as an export into this folder left it."""
        metadata = _metadata(self.path / METADATA_FILE)
        name = path.relative_to(self.path).as_posix()
        if "files" not in metadata or not path.is_file():
            return False
        if name == METADATA_FILE:
            return metadata.pop("sha256", None) == _hash_of_fields(metadata)
        return name in metadata["files"] and metadata["files"][name]["sha256"] == _hash(path)

    def _staging_parent(self) -> Path:
        return self._target if self._target.exists() else self._target.parent

    def _publish(self, staged: Path) -> None:
        written = (path for path in staged.rglob("*") if path.is_file())
        names = {path.relative_to(staged).as_posix() for path in written} - {METADATA_FILE}
        earlier = _metadata(self.path / METADATA_FILE).get("files", {})
        # An earlier model goes. Other files, such as a page, stay and are still known as ours.
        kept = {name: earlier[name] for name in earlier if not _matches(name, _OF_ONE_MODEL)}
        _seal(staged, names, kept)
        if not self._target.exists():
            staged.rename(self._target)
            return
        others = (path for pattern in _OF_ONE_MODEL for path in self.path.glob(pattern))
        outdated = [path for path in others if path.name not in names and self._is_ours(path)]
        with ExitStack() as renames:  # in reverse, so the metadata appears last
            for name in (METADATA_FILE, *names):
                shutil.move(staged / name, renames.enter_context(atomic_path(self.path / name)))
        for path in outdated:
            path.unlink()


class BundleFile(Destination):
    """One file, with its companions appended as a zip archive, as is usual for TFLite."""

    def __init__(self, path: PathLike, files: Sequence[str]):
        super().__init__(path, files)
        self.model_files = dict.fromkeys(SPLIT_FILES, self.path.name)

    def _outputs(self) -> Iterator[Output]:
        yield Output(self.path, _OPTION, self._is_ours)

    def _is_ours(self, path: Path) -> bool:
        with zipfile.ZipFile(path) as archive:
            sealed = _metadata(zipfile.Path(archive, METADATA_FILE)).get("files")
            return bool(sealed) and set(archive.namelist()) == {METADATA_FILE, *(sealed or ())}

    def _publish(self, staged: Path) -> None:
        _seal(staged, set(self._files) - {METADATA_FILE}, kept={})
        with zipfile.ZipFile(staged / self.path.name, "a") as archive:
            for name in self._files:
                archive.write(staged / name, name)
        with atomic_path(self.path) as partial:
            shutil.move(staged / self.path.name, partial)


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    """Yields an empty folder below `parent`, under a name that a server takes for no version."""
    made = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(parent)
        with (
            tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as hidden,
            filelock.FileLock(Path(hidden, _LOCK)),
        ):
            Path(hidden, _EXPORT).mkdir()
            yield Path(hidden, _EXPORT)
    except Exception as error:  # TensorFlow has errors of its own, with the system's words in them.
        reason = next((words for words in _NO_ROOM if words in str(error)), None)
        if reason is None or isinstance(error, CaptionError):
            raise
        raise CaptionError(
            f"The export could not be written: {reason}. Make room in {parent} and in "
            f"{tempfile.gettempdir()} (TMPDIR moves it), then export again."
        ) from error
    finally:
        with suppress(OSError):  # They are empty only if the export failed.
            for folder in made:
                folder.rmdir()


def _clear_abandoned(parent: Path) -> None:
    """A killed export cannot clean up, but it lets go of its lock."""
    for export in parent.glob(f"{_PREFIX}*/{_EXPORT}"):
        with suppress(OSError), filelock.FileLock(export.with_name(_LOCK), timeout=0):
            shutil.rmtree(export.parent)


def _seal(folder: Path, names: Iterable[str], kept: dict[str, Any]) -> None:
    """Records the files' hashes in a bundle's metadata, by which an edit is noticed later."""
    files = {
        name: {"bytes": (folder / name).stat().st_size, "sha256": _hash(folder / name)}
        for name in sorted(names)
    }
    metadata = {**_metadata(folder / METADATA_FILE), "files": kept | files}
    text = json.dumps({**metadata, "sha256": _hash_of_fields(metadata)}, indent=2)
    (folder / METADATA_FILE).write_text(text + "\n", encoding="utf-8")


def _metadata(file: Path | zipfile.Path) -> dict[str, Any]:
    """Empty unless the file is ours."""
    try:
        metadata = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return (
        metadata if isinstance(metadata, dict) and metadata.get("format") == BUNDLE_FORMAT else {}
    )


def _is_our_saved_model(folder: Path) -> bool:
    marked = folder / MARKER_FILE
    return marked.exists() and mentions(SAVED_MODEL_MARKER.encode())(marked)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_of_fields(metadata: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(metadata, sort_keys=True).encode()).hexdigest()


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def _next_number(root: Path) -> str:
    numbers = (int(path.name) for path in root.iterdir() if path.name.isdecimal())
    return str(1 + max(numbers, default=0))
