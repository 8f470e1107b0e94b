"""The requests that TensorFlow Serving runs before it lets a new version take traffic."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf

from keras_caption.export.ownership import WARMUP_FILE


def write_warmup(folder: Path, signatures: Iterable[str], input_name: str, image: bytes) -> None:
    """One `PredictionLog` a signature. The package that defines it would replace TensorFlow."""
    tensor = tf.make_tensor_proto([image]).SerializeToString()
    inputs = _field(2, _field(1, input_name.encode()) + _field(2, tensor))
    (folder / WARMUP_FILE).parent.mkdir()
    with tf.io.TFRecordWriter(str(folder / WARMUP_FILE)) as records:
        for signature in signatures:
            model_spec = _field(1, _field(3, signature.encode()))
            records.write(_field(6, _field(1, model_spec + inputs)))  # predict_log.request


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited field of a protocol buffer."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
