"""The one check that every output passes before the work that leads to it starts.

An input is never replaced. A file that we did not write is replaced only on request.
"""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.storage.files import PathLike, is_stream

Recogniser = Callable[[Path], bool]

_HEAD_BYTES = 64 * 1024


@dataclass(frozen=True)
class Output:
    """A file that a job will write, replace or delete, or a folder that it will write into.

    Attributes:
        option: How the user named it, such as `--results`.
        is_ours: Tells from an existing file's content whether this kind of job wrote it. If it
            raises, or is None, the file is the user's.
        folder: The files that will be replaced inside a folder are outputs of their own.
    """

    path: PathLike
    option: str
    is_ours: Recogniser | None = None
    folder: bool = False


def check_outputs(
    outputs: Iterable[Output], *, inputs: Iterable[PathLike | None] = (), overwrite: bool = False
) -> None:
    """Raises a `CaptionError` unless every output can be written without loss. Writes nothing.

    A link is judged by the file that it leads to, which is where `files.atomic_path` writes.

    Args:
        inputs: The files that the job reads. They are gone through only if an output exists.
        overwrite: Allows replacing a file that we did not write, unless it is an input.
    """
    files = [output for output in outputs if not is_stream(output.path) or output.folder]
    _refuse_clashes(files)
    existing = [(output, found) for output in files if (found := _existing_file(output))]
    _refuse_inputs({(found.st_dev, found.st_ino): output for output, found in existing}, inputs)
    for output, found in existing:
        if not os.access(output.path, os.W_OK):
            raise _unwritable(output, "it is read-only")
        # An empty file holds nothing to lose, and scripts make one to reserve a name.
        if found.st_size and not overwrite and not _is_ours(output):
            raise CaptionError(
                f"{output.path} exists, and {output.option} would replace it. Choose another "
                f"{output.option}, or add --overwrite (in Python, overwrite=True)."
            )
    for folder, output in {_nearest_folder(each): each for each in reversed(files)}.items():
        try:
            # Only trying finds a read-only disk, or a network drive's own rules.
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise _unwritable(output, f"{folder} takes no new file ({error.strerror})") from None


def marker(kind: str) -> str:
    """The text by which a file says that we wrote it, and as what, such as "report".

    It goes near the start, where the format has room: a `generator` tag, a picture's comment.
    """
    return f"made-by:keras-caption/{kind}"


def is_marked(kind: str) -> Recogniser:
    """Recognises a file by its `marker`."""
    return mentions(marker(kind).encode())


def starts_with(*beginnings: bytes) -> Recogniser:
    """Recognises a file by any of these first bytes."""
    return lambda path: _head(path).startswith(beginnings)


def mentions(*marks: bytes) -> Recogniser:
    """Recognises a file that has all of these marks near its start."""
    return lambda path: all(mark in _head(path) for mark in marks)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _refuse_clashes(outputs: Sequence[Output]) -> None:
    places = [(_place(output), output) for output in outputs]
    files: dict[Path, Output] = {}
    for place, output in places:
        if not output.folder:
            files.setdefault(place, output)
    for place, output in places:
        for other in map(files.get, (place, *place.parents)):
            if other is not None and other is not output:
                raise CaptionError(
                    f"{other.option} and {output.option} would both write {other.path}. "
                    "Give each its own name."
                )


def _existing_file(output: Output) -> os.stat_result | None:
    try:
        found = Path(output.path).stat()
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        raise _unwritable(output, "a part of that path is a file, not a folder") from None
    except OSError as error:
        raise _unwritable(output, str(error.strerror).lower()) from None
    if output.folder:
        if not stat.S_ISDIR(found.st_mode):
            raise _unwritable(output, "it is a file, not a folder")
        return None
    if stat.S_ISDIR(found.st_mode):
        raise _unwritable(output, "it is a folder, not a file")
    if not stat.S_ISREG(found.st_mode):
        raise _unwritable(output, "it is not an ordinary file")
    return found


def _refuse_inputs(
    outputs: dict[tuple[int, int], Output], inputs: Iterable[PathLike | None]
) -> None:
    """Compares files and not names, as links and letter case give one file many names."""
    for path in filter(None, inputs if outputs else ()):
        try:
            found = Path(path).stat()
        except (OSError, ValueError):  # Whatever reads it will say so.
            continue
        if output := outputs.get((found.st_dev, found.st_ino)):
            raise CaptionError(
                f"{output.option} would replace {output.path}, which is an input of this command. "
                f"It is never replaced, even with --overwrite. Choose another {output.option}."
            )


def _is_ours(output: Output) -> bool:
    try:
        return output.is_ours is not None and output.is_ours(Path(output.path))
    except Exception:  # The file can be anything, so a parser can fail in any way.
        return False


def _place(output: Output) -> Path:
    return Path(os.path.realpath(output.path))


def _nearest_folder(output: Output) -> Path:
    place = _place(output)
    return next(folder for folder in (place, *place.parents) if folder.is_dir())


def _unwritable(output: Output, reason: str) -> CaptionError:
    return CaptionError(f"Cannot write {output.path}: {reason}. Choose another {output.option}.")
