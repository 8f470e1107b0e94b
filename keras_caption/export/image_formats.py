"""Decoding each image format in the graph, once its header shows that it is not too large."""

from __future__ import annotations

import functools

import tensorflow as tf

from keras_caption.data.images import MAX_PIXELS
from keras_caption.export.image_file import ImageFile

MAX_SIDE = 65_535

# uint8 [height, width, 1 to 4 channels], and the offset of the EXIF data or of the file's end
Decoded = tuple[tf.Tensor, tf.Tensor]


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
