"""The TFRecord format: one `tf.train.Example` an image, with its original bytes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

import tensorflow as tf

from keras_caption.errors import CaptionError
from keras_caption.storage.files import PathLike
from keras_caption.storage.manifest import Entry


def write_records(path: PathLike, records: Iterable[tuple[Entry, bytes]]) -> None:
    try:
        with tf.io.TFRecordWriter(os.fspath(path)) as writer:
            for entry, image in records:
                writer.write(_serialize(entry, image))
    except tf.errors.OpError as error:
        raise OSError(None, error.message.rpartition("; ")[2]) from None


def image_bytes(serialized: tf.Tensor) -> tf.Tensor:
    """The encoded images of serialized records, in the same shape."""
    features = {"image": tf.io.FixedLenFeature([], tf.string)}
    images = tf.io.parse_example(tf.reshape(serialized, [-1]), features)["image"]
    return tf.ensure_shape(tf.reshape(images, tf.shape(serialized)), serialized.shape)


def read_images(path: PathLike) -> Iterator[bytes]:
    """The encoded images of one shard, in order."""
    try:
        for record in tf.data.TFRecordDataset(os.fspath(path)).as_numpy_iterator():
            yield tf.train.Example.FromString(record).features.feature["image"].bytes_list.value[0]
    except tf.errors.NotFoundError:
        raise CaptionError(f"The shard {path} is missing. Run `prepare` again.") from None
    except tf.errors.DataLossError:
        raise CaptionError(
            f"The shard {path} is damaged. Delete that file and run `prepare` again."
        ) from None


def _serialize(entry: Entry, image: bytes) -> bytes:
    example = tf.train.Example()
    feature = example.features.feature
    feature["image"].bytes_list.value.append(image)
    feature["name"].bytes_list.value.append(entry.name.encode(errors="replace"))
    feature["captions"].bytes_list.value.extend(caption.encode() for caption in entry.captions)
    return example.SerializeToString(deterministic=True)
