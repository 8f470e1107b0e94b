"""A frozen encoder's output, computed once per shard and kept as float16 TFRecords."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from keras_caption.data.images import load_pixels
from keras_caption.data.manifest import Shard
from keras_caption.data.records import read_images
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.files import atomic_path, cache_folder, locked

FORMAT_VERSION = 1

_FRAME_BYTES = 16  # TFRecord's length and checksums around each record
_XLA_PAYS_FROM = 300  # images


def feature_folder(encoder: Encoder) -> Path:
    key = f"{encoder.name}-{encoder.grid_size}-{encoder.fingerprint()}"
    return cache_folder() / f"features-v{FORMAT_VERSION}" / key


def cached_features(data_folder: Path, shards: Sequence[Shard], encoder: Encoder) -> list[Path]:
    """One file per shard, with one record per image. Encodes the shards that have none yet."""
    folder = feature_folder(encoder)
    paths = {shard: folder / f"{shard.images_digest}.tfrecord" for shard in shards}

    def missing() -> list[Shard]:
        record_bytes = 2 * int(np.prod(encoder.feature_shape)) + _FRAME_BYTES
        return [
            shard
            for shard, path in paths.items()
            if not path.exists() or path.stat().st_size != shard.images * record_bytes
        ]

    if missing():
        # Workers that share a cache take turns, and the later ones find the work done.
        with locked(folder, wait=True):
            _encode_shards(data_folder, {shard: paths[shard] for shard in missing()}, encoder)
    return [paths[shard] for shard in shards]


def encode_shard(path: Path, encoder: Encoder, xla: bool = False) -> Iterator[np.ndarray]:
    """The float16 features of each image in a shard of photos."""
    batch_size = 32 if tf.config.list_logical_devices("GPU") else 4
    photos = read_images(path)
    with ThreadPoolExecutor(4) as pool:
        while batch := list(itertools.islice(photos, batch_size)):
            pixels = list(pool.map(lambda photo: load_pixels(photo, encoder.image_size), batch))
            if xla:  # It would compile again for a shorter batch.
                pixels += pixels[-1:] * (batch_size - len(batch))
            yield from encoder.encode(np.stack(pixels), xla)[: len(batch)].astype(np.float16)


def write_features(path: Path, features: Iterable[np.ndarray]) -> None:
    try:
        with atomic_path(path) as partial, tf.io.TFRecordWriter(str(partial)) as writer:
            for image in features:
                writer.write(image.tobytes())
    except (OSError, tf.errors.ResourceExhaustedError) as error:
        raise CaptionError(
            f"Could not write the feature cache in {path.parent}: {error}. Free some disk space "
            "or set KERAS_CAPTION_CACHE to another folder; finished shards are kept."
        ) from error


def parse_features(records: tf.Tensor, shape: tuple[int, int]) -> tf.Tensor:
    """Records `[images]` to float16 `[images, *shape]`. An empty record gives zeros."""
    values = tf.io.decode_raw(records, tf.int16, fixed_length=2 * shape[0] * shape[1])
    # Padded decoding has no float16 kernel.
    return tf.reshape(tf.bitcast(values, tf.float16), [-1, *shape])


def damaged_records_error(files: Iterable[Path]) -> CaptionError:
    """TensorFlow does not say in which file a checksum failed, so they are read again."""
    damaged = next(filter(_is_damaged, files), "A shard of photos or of cached features")
    return CaptionError(
        f"{damaged} is damaged. Delete it and run the command again: cached features are "
        "recomputed, and `prepare` rewrites a missing shard of photos."
    )


def _is_damaged(file: Path) -> bool:
    try:
        collections.deque(tf.data.TFRecordDataset(str(file)), maxlen=0)
    except tf.errors.DataLossError:
        return True
    return False


def _encode_shards(data_folder: Path, targets: dict[Shard, Path], encoder: Encoder) -> None:
    total = sum(shard.images for shard in targets)
    with tqdm(total=total, desc=f"Encoding with {encoder.name}", unit="image") as progress:

        def counted(shard: Shard) -> Iterator[np.ndarray]:
            for image in encode_shard(data_folder / shard.file, encoder, total >= _XLA_PAYS_FROM):
                yield image
                progress.update()

        for shard, path in targets.items():
            write_features(path, counted(shard))
