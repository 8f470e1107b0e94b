"""Pixels for fine-tuning an encoder."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from keras_caption.data.images import load_pixels
from keras_caption.data.records import image_bytes


def parse_pixels(records: tf.Tensor, size: int) -> tf.Tensor:
    """Records `[images]` to uint8 `[images, size, size, 3]`. An empty record gives zeros."""
    present = tf.where(records != "")
    photos = image_bytes(tf.gather_nd(records, present))

    def decode(photos: np.ndarray) -> np.ndarray:
        pixels = [load_pixels(photo, size) for photo in photos]
        return np.array(pixels, np.uint8).reshape(-1, size, size, 3)

    # Pillow decodes, as it does when captioning: TensorFlow knows neither HEIC nor EXIF.
    pixels = tf.numpy_function(decode, [photos], tf.uint8, stateful=False)
    return tf.scatter_nd(present, pixels, [tf.size(records, tf.int64), size, size, 3])


def augment(pixels: tf.Tensor, rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A random crop and exposure per row. No flip or hue: captions name sides and colours."""
    draws = tf.map_fn(
        lambda row: tf.random.stateless_uniform([5], tf.stack([seed, row])),
        rows,
        fn_output_signature=tf.float32,
    )
    extent = 0.8 + 0.2 * draws[:, :2]
    corner = (1 - extent) * draws[:, 2:4]
    cropped = tf.image.crop_and_resize(
        pixels,
        tf.concat([corner, corner + extent], axis=1),
        tf.range(tf.shape(pixels)[0]),
        tf.shape(pixels)[1:3],
    )
    exposure = 0.85 + 0.3 * draws[:, 4, None, None, None]
    return tf.saturate_cast(tf.round(cropped * exposure), tf.uint8)
