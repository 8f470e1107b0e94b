"""What `data/pixels.py` does with Pillow, in core TensorFlow ops and to within a grey level."""

from __future__ import annotations

import tensorflow as tf

from keras_caption.export.image_formats import decode

_STRIP_PIXELS = 2**20
# By EXIF orientation, once those from 5 have been transposed.
_MIRRORED = (2, 3, 6, 7)
_UPSIDE_DOWN = (3, 4, 7, 8)


def square_pixels(image_bytes: tf.Tensor, size: int) -> tf.Tensor:
    """Encoded images `[images]` to float32 `[images, size, size, 3]` in 0..255."""
    return tf.map_fn(
        lambda contents: _upright_square(*decode(contents), size),
        image_bytes,
        fn_output_signature=tf.TensorSpec([size, size, 3]),
        parallel_iterations=1,  # A batch holds one photo at full size at a time.
    )


def _upright_square(image: tf.Tensor, orientation: tf.Tensor, size: int) -> tf.Tensor:
    """Like Pillow, it resizes the width, rounds, and then resizes the height."""
    square = _resize_first_axis(_narrowed(image, orientation >= 5, size), size)
    flips = tf.reduce_any(orientation == tf.constant([_UPSIDE_DOWN, _MIRRORED], tf.int64), axis=1)
    return tf.ensure_shape(tf.reverse(square, tf.where(flips)[:, 0]), [size, size, 3])


def _narrowed(image: tf.Tensor, transposed: tf.Tensor, size: int) -> tf.Tensor:
    """`[height, size, 3]`, made in strips: a phone photo as float32 would take 600 MB."""
    shape = tf.shape(image)[:2]
    height, width = tf.unstack(tf.where(transposed, shape[::-1], shape))
    rows = _STRIP_PIXELS // tf.maximum(width, size)

    def add_strip(top: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        columns = tf.cond(
            transposed,
            lambda: image[:, top : top + rows],
            lambda: tf.transpose(image[top : top + rows], [1, 0, 2]),
        )
        narrow = _resize_first_axis(_rgb_on_white(tf.cast(columns, tf.float32)), size)
        return top + rows, tf.concat([done, tf.transpose(narrow, [1, 0, 2])], axis=0)

    return tf.while_loop(
        lambda top, _: top < height,
        add_strip,
        (tf.constant(0), tf.zeros([0, size, 3])),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, size, 3])),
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


def _resize_first_axis(image: tf.Tensor, size: int) -> tf.Tensor:
    """TensorFlow resizes the first axis several times faster than the second."""
    resized = tf.image.resize(image, [size, tf.shape(image)[1]], "bicubic", antialias=True)
    return tf.clip_by_value(tf.floor(resized + 0.5), 0, 255)
