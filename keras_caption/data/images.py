"""Finding and decoding photos, the same way for training and captioning."""

from __future__ import annotations

import functools
import io
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from PIL import Image, UnidentifiedImageError

from keras_caption.data.pixels import square_pixels, upright_rgb
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike

Photo: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 150_000_000
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".heic", ".heif", ".avif"),
)

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} megapixels. Scale it down."
_WARNING_FILTERS = threading.Lock()


class PhotoError(CaptionError):
    """A photo that cannot be used. `problem` is the message without the photo's name."""

    problem = ""


def open_photo(photo: Photo) -> Image.Image:
    """Decodes a whole photo to upright RGB, or raises a `CaptionError` that names it."""
    if isinstance(photo, np.ndarray):
        photo = _from_array(photo)
    if isinstance(photo, Image.Image):
        return _decode(photo, getattr(photo, "filename", "") or "The image")
    if isinstance(photo, bytes):
        return _decode(io.BytesIO(photo), "The image")
    if not isinstance(photo, str | os.PathLike):
        raise CaptionError(
            f"A photo is a path, bytes, a PIL image or a uint8 array; got {type(photo).__name__}."
        )
    name = os.fspath(photo)
    try:
        with Path(name).open("rb") as file:
            return _decode(file, name)
    except FileNotFoundError:
        raise _error(name, "does not exist. Check the path.") from None
    except OSError as error:
        raise _error(name, f"cannot be read ({error.strerror}). Check the path.") from None


def load_pixels(photo: Photo, size: int) -> np.ndarray:
    """A photo as uint8 `[size, size, 3]`."""
    return square_pixels(open_photo(photo), size)


def is_one_photo(photos: object) -> bool:
    """Whether an argument that takes a photo or several was given one."""
    if isinstance(photos, np.ndarray):
        return photos.ndim < 4
    return isinstance(photos, str | bytes | os.PathLike | Image.Image)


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
            if not name.startswith(".") and name != "__MACOSX" and real not in entered:
                entered.add(real)
                folders.append(name)
        base = Path(parent)
        yield from (base / name for name in sorted(files) if not name.startswith("."))


def _decode(source: BinaryIO | Image.Image, name: str) -> Image.Image:
    try:
        image = source if isinstance(source, Image.Image) else _read_header(source)
        if 0 < image.width * image.height <= MAX_PIXELS:
            return upright_rgb(image)
        problem = _TOO_LARGE if image.width * image.height else "has no pixels. Replace it."
    except Image.DecompressionBombError:
        problem = _TOO_LARGE
    except UnidentifiedImageError:
        problem = "is empty, damaged or not an image. Save it again as JPEG or PNG."
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file.
        problem = f"is cut off or damaged ({str(error).strip()}). Copy or save it again."
    raise _error(name, problem)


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


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_picture = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if array.dtype != np.uint8 or not is_picture or not array.size:
        raise CaptionError(
            "A photo array must be uint8 with the shape [height, width] or [height, width, 1, 3 "
            f"or 4 channels]; got {array.dtype} {list(array.shape)}."
        )
    return Image.fromarray(array)


def _error(name: str, problem: str) -> PhotoError:
    error = PhotoError(f"{name} {problem}")
    error.problem = problem
    return error
