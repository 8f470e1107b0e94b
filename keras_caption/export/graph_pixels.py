"""Image files to pixels in core TensorFlow ops, within a grey level of `images/pixels.py`.

A file is decoded only once its header shows that it is not too large.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from keras_caption.images.photos import MAX_PIXELS

Offset: TypeAlias = tf.Tensor | int
# uint8 [height, width, 1 to 4 channels], and the offset of the EXIF data or of the file's end
Decoded = tuple[tf.Tensor, tf.Tensor]

MAX_SIDE = 65_535

_MAX_BLOCKS = 16_384
_ORIENTATION_TAG = 0x0112
_LONG_TYPE = 4
_STRIP_PIXELS = 2**20
_LANCZOS = "lanczos3"
# By EXIF orientation, once those from 5 have been transposed.
_MIRRORED = (2, 3, 6, 7)
_UPSIDE_DOWN = (3, 4, 7, 8)


def square_pixels(image_bytes: tf.Tensor, size: int, via: int = 0) -> tf.Tensor:
    """Encoded images `[images]` to float32 `[images, size, size, 3]` in 0..255."""
    return tf.map_fn(
        lambda contents: _upright_square(*decode(contents), size, via),
        image_bytes,
        fn_output_signature=tf.TensorSpec([size, size, 3]),
        parallel_iterations=1,  # A batch holds one photo at full size at a time.
    )


def _upright_square(image: tf.Tensor, orientation: tf.Tensor, size: int, via: int) -> tf.Tensor:
    """Like Pillow, it resizes the width, rounds, and then resizes the height."""
    if via:
        square = _square_via(image, orientation >= 5, size, via)
    else:
        square = _resize_first_axis(_narrowed(image, orientation >= 5, size), size)
    flips = tf.reduce_any(orientation == tf.constant([_UPSIDE_DOWN, _MIRRORED], tf.int64), axis=1)
    return tf.ensure_shape(tf.reverse(square, tf.where(flips)[:, 0]), [size, size, 3])


def _square_via(image: tf.Tensor, transposed: tf.Tensor, size: int, via: int) -> tf.Tensor:
    """As SmolVLM's makers have Pillow do it, which takes a tall picture's height first."""
    shape = tf.cast(tf.shape(image)[:2], tf.float64)
    height, width = tf.unstack(tf.where(transposed, tf.reverse(shape, [0]), shape))
    ratio = width / height
    shorter = tf.cast(tf.where(ratio >= 1, via / ratio, via * ratio), tf.int32)
    shorter = tf.maximum(1, shorter + shorter % 2)
    rows, columns = tf.where(ratio >= 1, shorter, via), tf.where(ratio >= 1, via, shorter)

    def resized(picture: tf.Tensor, axis: int) -> tf.Tensor:
        order = [axis, 1 - axis, 2]
        return tf.transpose(_resize_first_axis(tf.transpose(picture, order), size, _LANCZOS), order)

    large = _resize_first_axis(_narrowed(image, transposed, columns, _LANCZOS), rows, _LANCZOS)
    return tf.cond(
        rows - size > 2 * tf.maximum(columns - size, 0),
        lambda: resized(resized(large, 0), 1),
        lambda: resized(resized(large, 1), 0),
    )


def _narrowed(
    image: tf.Tensor, transposed: tf.Tensor, size: Offset, method: str = "bicubic"
) -> tf.Tensor:
    """`[height, size, 3]`, made in strips: a phone photo as float32 would take 600 MB."""
    shape = tf.shape(image)[:2]
    height, width = tf.unstack(tf.where(transposed, tf.reverse(shape, [0]), shape))
    rows = _STRIP_PIXELS // tf.maximum(width, size)

    def add_strip(top: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        columns = tf.cond(
            transposed,
            lambda: image[:, top : top + rows],
            lambda: tf.transpose(image[top : top + rows], [1, 0, 2]),
        )
        narrow = _resize_first_axis(_rgb_on_white(tf.cast(columns, tf.float32)), size, method)
        return top + rows, tf.concat([done, tf.transpose(narrow, [1, 0, 2])], axis=0)

    return tf.while_loop(
        lambda top, _: top < height,
        add_strip,
        (tf.constant(0), tf.zeros([0, size, 3])),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None, 3])),
        parallel_iterations=1,
    )[1]


def _rgb_on_white(image: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(image)
    opaque = tf.cond(
        shape[2] % 2 == 0,
        lambda: tf.round(255 + (image[:, :, :-1] - 255) * (image[:, :, -1:] / 255)),
        lambda: image,
    )
    return tf.broadcast_to(opaque, [shape[0], shape[1], 3])


def _resize_first_axis(image: tf.Tensor, size: Offset, method: str = "bicubic") -> tf.Tensor:
    """TensorFlow resizes the first axis several times faster than the second."""
    resized = tf.image.resize(image, [size, tf.shape(image)[1]], method, antialias=True)
    return tf.clip_by_value(tf.floor(resized + 0.5), 0, 255)


class ImageFile:
    """A scalar string, addressed by int64 offsets. Whatever lies past its end reads as zero."""

    def __init__(self, contents: tf.Tensor):
        self.contents = contents
        self._bytes = tf.io.decode_raw(contents + b"\0", tf.uint8)
        self.length = tf.size(self._bytes, tf.int64) - 1

    def read(self, offset: Offset, count: int) -> tf.Tensor:
        """uint8 `[..., count]` for offsets `[...]`."""
        places = tf.expand_dims(tf.cast(offset, tf.int64), -1) + np.arange(count)
        return tf.gather(self._bytes, tf.minimum(places, self.length))

    def number(self, offset: Offset, count: int = 1, little: tf.Tensor | bool = False) -> tf.Tensor:
        """An unsigned integer of `count` bytes."""
        rising = 256 ** np.arange(count)
        if isinstance(little, bool):
            weights = rising if little else rising[::-1]
        else:
            weights = tf.where(little, rising, rising[::-1])
        return tf.reduce_sum(tf.cast(self.read(offset, count), tf.int64) * weights, axis=-1)

    def has(self, offset: Offset, text: bytes) -> tf.Tensor:
        return tf.reduce_all(self.read(offset, len(text)) == np.frombuffer(text, np.uint8))

    def walk(
        self,
        start: Offset,
        until: Callable[[tf.Tensor], tf.Tensor],
        block_length: Callable[[tf.Tensor], tf.Tensor],
        limit: int = _MAX_BLOCKS,
    ) -> tf.Tensor:
        """The offset of the first block in a chain that meets `until`, or the file's end."""
        (found,) = tf.while_loop(
            lambda offset: (offset < self.length) & ~until(offset),
            lambda offset: [offset + block_length(offset)],
            [tf.cast(start, tf.int64)],
            maximum_iterations=limit,
        )
        return found

    def orientation(self, exif: tf.Tensor) -> tf.Tensor:
        """The orientation tag of the EXIF data at an offset; 1, upright, if there is none."""
        start = exif + 6 * tf.cast(self.has(exif, b"Exif\0\0"), tf.int64)
        little = self.has(start, b"II")
        directory = start + self.number(start + 4, 4, little)
        entries = directory + 2 + 12 * tf.range(self.number(directory, 2, little))
        values = tf.where(
            self.number(entries + 2, 2, little) == _LONG_TYPE,
            self.number(entries + 8, 4, little),
            self.number(entries + 8, 2, little),
        )
        wanted = (self.number(entries, 2, little) == _ORIENTATION_TAG) & (values <= 8)
        wanted &= little | self.has(start, b"MM")
        return tf.maximum(tf.reduce_max(values * tf.cast(wanted, tf.int64)), 1)


def decode(contents: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The pixels as stored, with alpha if the channels are 2 or 4, and their EXIF orientation."""
    file = ImageFile(contents)
    formats = {
        _jpeg: file.has(0, b"\xff\xd8\xff"),
        _png: file.has(0, b"\x89PNG"),
        _gif: file.has(0, b"GIF8"),
        _bmp: file.has(0, b"BM"),
        _webp: file.has(0, b"RIFF") & file.has(8, b"WEBP"),
    }
    matches = tf.stack(list(formats.values()))
    message = "Cannot decode the image: it is not JPEG, PNG, GIF, BMP or WebP."
    with tf.control_dependencies([tf.Assert(tf.reduce_any(matches), [message])]):
        index = tf.argmax(tf.cast(matches, tf.int32), output_type=tf.int32)
    image, exif = tf.switch_case(index, [functools.partial(read, file) for read in formats])
    return tf.ensure_shape(image, [None, None, None]), file.orientation(exif)


def _jpeg(file: ImageFile) -> Decoded:
    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return file.has(at, b"\xff\xe1") & file.has(at + 4, b"Exif\0\0")

    def segment_length(at: tf.Tensor) -> tf.Tensor:
        is_filler = file.has(at, b"\xff\xff") | ~file.has(at, b"\xff")
        return tf.where(is_filler, tf.ones_like(at), 2 + file.number(at + 2, 2))

    found = file.walk(2, lambda at: is_exif(at) | file.has(at, b"\xff\xda"), segment_length)
    shape = tf.image.extract_jpeg_shape(file.contents, tf.int64)
    contents = _if_small_enough(file.contents, shape[1], shape[0])
    image = tf.io.decode_jpeg(contents, channels=3, dct_method="INTEGER_ACCURATE")
    return image, tf.where(is_exif(found), found + 4, file.length)


def _png(file: ImageFile) -> Decoded:
    def chunk_length(at: tf.Tensor) -> tf.Tensor:
        return 12 + file.number(at, 4)

    contents = _if_small_enough(file.contents, file.number(16, 4), file.number(20, 4))
    key = file.walk(
        8, lambda at: file.has(at + 4, b"tRNS") | file.has(at + 4, b"IDAT"), chunk_length
    )
    # A transparent colour becomes alpha only if four channels are asked for.
    image = tf.cond(
        file.has(key + 4, b"tRNS"),
        lambda: _first_frame(contents, 4),
        lambda: _first_frame(contents),
    )
    return image, file.walk(8, lambda at: file.has(at + 4, b"eXIf"), chunk_length) + 8


def _gif(file: ImageFile) -> Decoded:
    def extension_length(at: tf.Tensor) -> tf.Tensor:
        end = file.walk(at + 2, lambda part: file.has(part, b"\0"), lambda p: 1 + file.number(p))
        return end + 1 - at

    def on_white() -> tf.Tensor:
        """TensorFlow would paint the transparent colour black, so it is made an opaque white."""
        palette = tf.where(file.number(frame + 9) >= 128, frame + 10, 13)
        whitened = _overwrite(file.contents, palette + 3 * file.number(control + 6), b"\xff" * 3)
        return _overwrite(whitened, control + 3, b"\0")

    flags = file.number(10)
    first = 13 + flags // 128 * 6 * 2 ** (flags % 8)
    control = file.walk(
        first, lambda at: file.has(at, b"!\xf9") | ~file.has(at, b"!"), extension_length, limit=16
    )
    frame = file.walk(control, lambda at: ~file.has(at, b"!"), extension_length, limit=16)
    transparent = file.has(control, b"!\xf9") & (file.number(control + 3) % 2 == 1)
    contents = tf.cond(transparent, on_white, lambda: file.contents)
    screen, own = file.number([6, 8], 2, True), file.number(frame + [5, 7], 2, True)
    return _first_frame(
        _if_small_enough(contents, *tf.unstack(tf.maximum(screen, own)))
    ), file.length


def _bmp(file: ImageFile) -> Decoded:
    def through_palette() -> tf.Tensor:
        """TensorFlow returns an 8-bit bitmap's indices as if they were grey levels."""
        entries = 14 + file.number(14, 4, True) + 4 * tf.range(256, dtype=tf.int64)
        return tf.gather(file.read(entries, 3)[:, ::-1], tf.cast(image[:, :, 0], tf.int32))

    rows = file.number(22, 4, True)
    height = tf.minimum(rows, 2**32 - rows)  # It is negative if the top row comes first.
    image = _first_frame(_if_small_enough(file.contents, file.number(18, 4, True), height), 3)
    return tf.cond(file.number(28) == 8, through_palette, lambda: image), file.length


def _webp(file: ImageFile) -> Decoded:
    def chunk_length(at: tf.Tensor) -> tf.Tensor:
        return 8 + (file.number(at + 4, 4, True) + 1) // 2 * 2

    extended = file.number([24, 27], 3, True) + 1
    lossless = file.number(21, 4, True) // [1, 2**14] % 2**14 + 1
    lossy = file.number([26, 28], 2, True) % 2**14
    size = tf.where(
        file.has(12, b"VP8X"), extended, tf.where(file.has(12, b"VP8L"), lossless, lossy)
    )
    image = _first_frame(_if_small_enough(file.contents, size[0], size[1]))
    return image, file.walk(12, lambda at: file.has(at, b"EXIF"), chunk_length) + 8


def _first_frame(contents: tf.Tensor, channels: int = 0) -> tf.Tensor:
    return tf.io.decode_image(contents, channels, expand_animations=False)


def _if_small_enough(contents: tf.Tensor, width: tf.Tensor, height: tf.Tensor) -> tf.Tensor:
    fits = (tf.maximum(width, height) <= MAX_SIDE) & (width * height <= MAX_PIXELS)
    message = (
        f"The image is too large: the limit is {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE} "
        "pixels a side. Scale it down. Its width and height are"
    )
    empty = "Cannot decode the image: it is cut off or has no pixels."
    checks = [
        tf.Assert(fits, [message, width, height]),
        tf.Assert(tf.minimum(width, height) > 0, [empty]),
    ]
    with tf.control_dependencies(checks):
        return tf.identity(contents)


def _overwrite(contents: tf.Tensor, offset: tf.Tensor, new: bytes) -> tf.Tensor:
    length = tf.cast(tf.strings.length(contents), tf.int64)
    before = tf.strings.substr(contents, tf.zeros_like(offset), offset)
    return before + new + tf.strings.substr(contents, tf.minimum(offset + len(new), length), length)
