"""Finding and decoding photos, the same way for training and captioning."""

from __future__ import annotations

import functools
import io
import os
import stat
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeAlias

import numpy as np
from PIL import Image, UnidentifiedImageError

from keras_caption.data.arrays import image_from_array, plain_value
from keras_caption.data.pixels import square_pixels, upright_rgb
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike


class Tensor(Protocol):
    def __array__(self) -> Any: ...


Photo: TypeAlias = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray | Tensor

MAX_PIXELS = 150_000_000
# Resizing takes memory by the length of a side, however few pixels there are.
MAX_SIDE = 1_000_000
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".heic", ".heif", ".hif", ".avif"),
)

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} megapixels. Scale it down."
_TOO_LONG = f"has a side of more than {MAX_SIDE:,} pixels. Scale it down."
# What archivers, network drives and Windows keep among photos: thumbnails and deleted files.
_SYSTEM_FOLDERS = {
    *("__macosx", "@eadir", "@__thumb", "@recycle", "@recently-snapshot", "#recycle"),
    *("#snapshot", "$recycle.bin", "system volume information"),
}
_WARNING_FILTERS = threading.Lock()


class PhotoError(CaptionError):
    """A photo that cannot be used. `problem` is the message without the photo's name."""

    problem = ""


def open_photo(photo: Photo, at_least: int | None = None) -> Image.Image:
    """Decodes a whole photo to upright RGB, or raises a `CaptionError` that names it.

    Args:
        at_least: Lets a file be decoded more quickly at a reduced size, with sides this long.
    """
    plain, name = plain_photo(photo), getattr(photo, "name", None)
    if isinstance(plain, Image.Image):
        return _decode(plain, getattr(plain, "filename", "") or "The image")
    if isinstance(plain, bytes):
        return _decode(io.BytesIO(plain), name if isinstance(name, str) else "The image", at_least)
    with opened_file(plain) as file:
        return _decode(file, plain, at_least)


def plain_photo(photo: Photo) -> str | bytes | Image.Image:
    """Any kind of photo as a path, a file's bytes or an image, without decoding it."""
    if isinstance(photo, str | os.PathLike):
        return os.fsdecode(photo)
    if hasattr(photo, "read"):
        return _contents(photo)
    value = plain_value(photo)
    if isinstance(value, np.ndarray):
        return image_from_array(value)
    if isinstance(value, bytes) and is_image_name(os.fsdecode(value[-8:])) and b"\0" not in value:
        return os.fsdecode(value)  # tf.data hands out paths as bytes.
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | Image.Image):
        return value
    raise CaptionError(
        "A photo is a path, an open file, bytes, a PIL image, an array or a tensor; got "
        f"{type(photo).__name__}."
    )


@contextmanager
def opened_file(name: str) -> Iterator[BinaryIO]:
    """A photo's file. A failure to open or read it becomes a `PhotoError`."""
    path = Path(name)
    try:
        # Reading one could wait for ever. A pipe that is meant, as /dev/stdin is, has no suffix.
        if is_image_name(name) and _is_special(path):
            raise _error(name, "is a pipe or a device, not a photo. Remove it.")
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise _error(name, "does not exist. Check the path.") from None
    except OSError as error:
        raise _error(name, f"cannot be read ({error.strerror}). Check the path.") from None


def load_pixels(photo: Photo, size: int) -> np.ndarray:
    """A photo as uint8 `[size, size, 3]`."""
    return square_pixels(open_photo(photo), size)


def is_one_photo(photos: object) -> bool:
    """Whether an argument that takes a photo or several was given one."""
    if hasattr(photos, "__array__") and hasattr(photos, "shape"):
        return len(photos.shape) in (0, 2, 3)  # One axis lists paths, and four are a batch.
    kinds = str | bytes | bytearray | memoryview | os.PathLike | Image.Image
    return isinstance(photos, kinds) or hasattr(photos, "read")


def find_images(folder: PathLike) -> list[Path]:
    """Every image file in a folder and below it, sorted."""
    return sorted(path for path in visible_files(folder) if is_image_name(path.name))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def visible_files(folder: PathLike) -> Iterator[Path]:
    """Files in a folder and below it, without hidden ones. Linked folders are entered once."""
    entered = {os.path.realpath(folder)}
    for parent, folders, files in os.walk(folder, followlinks=True):
        listed, folders[:] = sorted(folders), []
        for name in listed:
            real = os.path.realpath(Path(parent, name))
            is_hidden = name.startswith(".") or name.lower() in _SYSTEM_FOLDERS
            if not is_hidden and real not in entered:
                entered.add(real)
                folders.append(name)
        for path in (Path(parent, name) for name in sorted(files) if not name.startswith(".")):
            # A pipe that is named as a photo is listed, so that it is reported when it is opened.
            if is_image_name(path.name) or not _is_special(path):
                yield path


def _is_special(path: Path) -> bool:
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)


def _contents(file: Any) -> bytes:
    """From the start, as Pillow reads it, so a file that was just written or read still works."""
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise CaptionError('A photo\'s file must be open for reading bytes: use open(path, "rb").')
    with suppress(AttributeError, OSError):  # A download or a pipe cannot go back.
        file.seek(0)
    try:
        return file.read()
    except OSError as error:
        raise _error("The open file", f"cannot be read ({error}).") from None


def _decode(source: BinaryIO | Image.Image, name: str, at_least: int | None = None) -> Image.Image:
    try:
        image = source if isinstance(source, Image.Image) else _read_header(source)
        if not (problem := _size_problem(*image.size)):
            if at_least:
                image.draft(None, (at_least, at_least))
            return upright_rgb(image)
    except Image.DecompressionBombError:
        problem = _TOO_LARGE
    except UnidentifiedImageError:
        problem = "is empty, damaged or not an image. Save it again as JPEG or PNG."
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file.
        problem = f"is cut off or damaged ({str(error).strip()}). Copy or save it again."
    raise _error(name, problem)


def _size_problem(width: int, height: int) -> str:
    if not width * height:
        return "has no pixels. Replace it."
    if width * height > MAX_PIXELS:
        return _TOO_LARGE
    return _TOO_LONG if max(width, height) > MAX_SIDE else ""


def _read_header(file: BinaryIO) -> Image.Image:
    # Pillow warns about sizes below our limit, and warning filters are shared by all threads.
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        return Image.open(file, formats=_available_formats())


@functools.cache
def _available_formats() -> tuple[str, ...]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _error(name: str, problem: str) -> PhotoError:
    error = PhotoError(f"{name} {problem}")
    error.problem = problem
    return error
