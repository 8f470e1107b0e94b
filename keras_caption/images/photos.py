"""Finding and decoding photos, the same way for training and captioning."""

from __future__ import annotations

import functools
import io
import os
import re
import stat
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from keras_caption.errors import CaptionError
from keras_caption.images.pixels import square_pixels, upright_rgb


class Tensor(Protocol):
    def __array__(self) -> Any: ...


Photo: TypeAlias = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray | Tensor

MAX_PIXELS = 150_000_000
# Resizing takes memory by the length of a side, however few pixels there are.
MAX_SIDE = 1_000_000
RAW_SUFFIXES = (
    *(".dng", ".nef", ".nrw", ".cr2", ".cr3", ".crw", ".arw", ".sr2", ".srf", ".raf", ".orf"),
    *(".rw2", ".rwl", ".pef", ".srw", ".x3f", ".3fr", ".iiq", ".erf", ".mrw", ".kdc", ".mef"),
)
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".heic", ".heif", ".hif", ".avif"),
    *RAW_SUFFIXES,
)

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_TOO_LARGE = f"has more than {MAX_PIXELS // 10**6} megapixels. Scale it down."
_TOO_LONG = f"has a side of more than {MAX_SIDE:,} pixels. Scale it down."
# NUL, and the surrogates that stand for no byte.
_NOT_IN_A_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_HEADER_BYTES = 4096
_JPEG_SUFFIXES = (".JPG", ".jpg", ".JPEG", ".jpeg")
_JPEG_END = b"\xff\xd9"
# A scan's header: its count of channels, their tables, its first and last frequency, and its bits.
_JPEG_SCAN = re.compile(rb"\xff\xda\0.(\x01.{5}|\x02.{7}|\x03.{9}|\x04.{11})", re.DOTALL)
_LIKENESS_SIDE = 8
_LIKENESS_LEVELS = 16  # of 255: how far two versions of one picture may differ on average
# Bicubic resizing leaves floats a little outside their range.
_OVERSHOOT = 0.25
_WARNING_FILTERS = threading.Lock()


class PhotoError(CaptionError):
    """A photo that cannot be used. `problem` is the message without the photo's name."""

    problem = ""


def open_photo(photo: Photo, at_least: int | None = None) -> Image.Image:
    """Decodes a whole photo to upright RGB, or raises a `CaptionError` that names it.

    A raw file gives its preview, or the JPEG beside it if that shows the same picture, so that
    both files get the same caption.

    Args:
        at_least: Lets a file be decoded more quickly at a reduced size, with sides this long.
    """
    plain, name = plain_photo(photo), getattr(photo, "name", None)
    if isinstance(plain, Image.Image):
        return _decode(plain, getattr(plain, "filename", "") or "The image")
    if isinstance(plain, bytes):
        return _decode(io.BytesIO(plain), name if isinstance(name, str) else "The image", at_least)
    with opened_file(plain) as file:
        image = _decode(file, plain, at_least)
    return is_raw_name(plain) and _jpeg_twin(Path(plain), image, at_least) or image


def plain_photo(photo: Photo) -> str | bytes | Image.Image:
    """Any kind of photo as a path, a file's bytes or an image, without decoding it."""
    if isinstance(photo, str | os.PathLike):
        return os.fsdecode(photo)
    if hasattr(photo, "read"):
        return _contents(photo)
    value = plain_value(photo)
    if isinstance(value, np.ndarray):
        return _image_from_array(value)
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


def plain_value(value: Any) -> Any:
    """A tensor as an array, or as the bytes, text or number that it holds. The rest is kept."""
    if hasattr(value, "numpy"):
        value = value.numpy()
    elif hasattr(value, "__array__"):
        value = np.asarray(value)
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value


@contextmanager
def opened_file(name: str) -> Iterator[BinaryIO]:
    """A photo's file. A failure to open or read it becomes a `PhotoError`."""
    if unusable := _NOT_IN_A_PATH.search(name):
        raise _error(repr(name), f"cannot be a path, as it holds {unusable[0]!r}. Check the path.")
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


def load_pixels(photo: Photo, size: int, via: int = 0) -> np.ndarray:
    """A photo as uint8 `[size, size, 3]`."""
    return square_pixels(open_photo(photo), size, via)


def is_one_photo(photos: object) -> bool:
    """Whether an argument that takes a photo or several was given one."""
    if hasattr(photos, "__array__") and hasattr(photos, "shape"):
        return len(photos.shape) in (0, 2, 3)  # One axis lists paths, and four are a batch.
    kinds = str | bytes | bytearray | memoryview | os.PathLike | Image.Image
    return isinstance(photos, kinds) or hasattr(photos, "read")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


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


def _image_from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_picture = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not is_picture or not array.size or not np.can_cast(array.dtype, np.float64):
        raise CaptionError(
            "A photo array must hold numbers, such as uint8, with the shape [height, width] or "
            f"[height, width, 1, 3 or 4 channels]; got {array.dtype} {list(array.shape)}."
        )
    return Image.fromarray(array if array.dtype == np.uint8 else _as_uint8(array))


def _as_uint8(array: np.ndarray) -> np.ndarray:
    """Whole numbers, such as `img_to_array` gives, run to 255 even in a very dark photo."""
    values = array.astype(np.float32)
    lowest, highest = values.min(), values.max()
    are_fractions = highest < 2 and (values != values.round()).any()
    white = 1 if are_fractions or array.dtype == bool else 255
    if not -_OVERSHOOT * highest <= lowest <= highest <= (1 + _OVERSHOOT) * white:
        raise CaptionError(
            "A photo array's values must run from 0 to 255, or from 0 to 1, but these run from "
            f"{lowest:g} to {highest:g}. Pass the photo as it was before any preprocessing."
        )
    return (values * (255 / white)).round().clip(0, 255).astype(np.uint8)


def _decode(source: BinaryIO | Image.Image, name: str, at_least: int | None = None) -> Image.Image:
    try:
        image = source if isinstance(source, Image.Image) else _open(source, name)
        if not (problem := _size_problem(*image.size)):
            return _pixels(image, source, at_least)
    except Image.DecompressionBombError:
        problem = _TOO_LARGE
    except UnidentifiedImageError:
        problem = "is empty, damaged or not an image. Save it again as JPEG or PNG."
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file.
        problem = f"is cut off or damaged ({str(error).strip()}). Copy or save it again."
    raise _error(name, problem)


def _pixels(image: Image.Image, source: object, at_least: int | None) -> Image.Image:
    if at_least:
        image.draft(None, (at_least, at_least))
    try:
        return upright_rgb(image)
    except OSError:
        if image.format not in ("JPEG", "MPO") or not isinstance(source, io.IOBase):
            raise
        source.seek(0)
        if not _lacks_only_its_end(data := source.read().removesuffix(b"\xff")):
            raise
        return _pixels(read_header(io.BytesIO(data + _JPEG_END)), None, at_least)


def _lacks_only_its_end(jpeg: bytes) -> bool:
    """Given an end marker, any cut-off JPEG decodes. In a whole one, other bytes change nothing."""
    ended, filler = read_header(io.BytesIO(jpeg + _JPEG_END)), bytes(range(0xC1, 0xFF)) * 4
    if ended.info.get("progressive"):
        # It may be cut between two scans, so the final ones must cover all 64 frequencies.
        finals = (scan for scan in _JPEG_SCAN.findall(jpeg) if not scan[-1] & 0x0F)
        bands = ((scan[0], scan[-2] - scan[-3] + 1) for scan in finals)
        if sum(count * band for count, band in bands if band < 64) < 64 * len(ended.getbands()):
            return False
        filler += _JPEG_END
    return ended.tobytes() == read_header(io.BytesIO(jpeg + filler)).tobytes()


def _open(file: BinaryIO, name: str) -> Image.Image:
    """Pillow takes many raw files for TIFF, and would read only their smallest thumbnail."""
    if is_raw_name(name):
        return _raw_preview(file) or read_header(file)
    is_nameless = isinstance(file, io.BytesIO)
    try:
        image = read_header(file)
    except UnidentifiedImageError:
        if is_nameless and (preview := _raw_preview(file)):
            return preview
        raise
    is_thumbnail = image.format == "TIFF" and image.getexif().get(ExifTags.Base.NewSubfileType)
    return is_nameless and is_thumbnail and _raw_preview(file) or image


def is_raw_name(name: str) -> bool:
    return name.lower().endswith(RAW_SUFFIXES)


def _raw_preview(file: BinaryIO) -> Image.Image | None:
    from keras_caption.images.raw import raw_preview  # LibRaw is slow to load.

    file.seek(0)
    return raw_preview(file)


def _jpeg_twin(raw: Path, preview: Image.Image, at_least: int | None) -> Image.Image | None:
    """The name alone proves nothing, as two cameras may count alike."""
    for suffix in _JPEG_SUFFIXES:
        with suppress(PhotoError):
            twin = open_photo(raw.with_suffix(suffix), at_least)
            one, other = (square_pixels(each, _LIKENESS_SIDE) for each in (twin, preview))
            return twin if np.abs(one.astype(int) - other).mean() < _LIKENESS_LEVELS else None
    return None


def _size_problem(width: int, height: int) -> str:
    if not width * height:
        return "has no pixels. Replace it."
    if width * height > MAX_PIXELS:
        return _TOO_LARGE
    return _TOO_LONG if max(width, height) > MAX_SIDE else ""


def read_header(file: BinaryIO) -> Image.Image:
    """An image that is not yet decoded, in any format that we read. Errors are Pillow's."""
    # Pillow warns about sizes below our limit, and warning filters are shared by all threads.
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image = Image.open(file, formats=_available_formats())
    if image.format == "AVIF":  # Pillow does not tell its colour space, as it does for HEIF.
        file.seek(0)
        if box := re.search(rb"colrnclx\0(.)\0(.)", file.read(_HEADER_BYTES), re.DOTALL):
            profile = {"color_primaries": ord(box[1]), "transfer_characteristics": ord(box[2])}
            image.info["nclx_profile"] = profile
    return image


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
