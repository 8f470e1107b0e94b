from pathlib import Path

import pytest
import tensorflow as tf

from keras_caption.data.records import image_bytes, read_images, write_records
from keras_caption.errors import CaptionError
from keras_caption.images.photos import open_photo
from keras_caption.storage.manifest import Entry

(SHARD,) = (Path(__file__).parents[1] / "fixtures/prepared-v1").glob("train-*.tfrecord")


def test_version_1_is_read():
    colours = [open_photo(image).getpixel((0, 0)) for image in read_images(SHARD)]
    assert colours == [(0, 0, 255), (255, 0, 0)]


def test_records_are_plain_examples(tmp_path):
    write_records(tmp_path / "a", [(Entry("é.jpg", 1, ("Un Café", "b")), b"\xff\0")])
    (record,) = tf.data.TFRecordDataset(str(tmp_path / "a")).as_numpy_iterator()
    features = tf.train.Example.FromString(record).features.feature
    assert {key: list(value.bytes_list.value) for key, value in features.items()} == {
        "image": [b"\xff\0"],
        "name": ["é.jpg".encode()],
        "captions": ["Un Café".encode(), b"b"],
    }


def test_image_bytes_keeps_any_batch_shape():
    first, second = read_images(SHARD)
    single = tf.data.TFRecordDataset(str(SHARD))
    nested = single.batch(2).batch(1).map(image_bytes)
    assert list(single.map(image_bytes).as_numpy_iterator()) == [first, second]
    assert next(nested.as_numpy_iterator()).tolist() == [[first, second]]
    assert nested.element_spec.shape.rank == 2


def test_a_flipped_byte_is_reported_with_the_remedy(tmp_path):
    data = bytearray(SHARD.read_bytes())
    data[40] ^= 1
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(CaptionError, match="damaged. Delete that file"):
        list(read_images(tmp_path / "a"))
