"""What is computed once per shard and kept as TFRecords: float16 features, and photos' digests."""

from __future__ import annotations

import collections
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from keras_caption.data.records import read_images
from keras_caption.data.shards import digest
from keras_caption.data.spec import FeatureFunction, Scene, TextFunction
from keras_caption.errors import CaptionError
from keras_caption.images.photos import load_pixels
from keras_caption.storage.files import atomic_path, cache_folder, locked
from keras_caption.storage.manifest import Shard

FORMAT_VERSION = 1

_FRAME_BYTES = 16  # TFRecord's length and checksums around each record
_XLA_PAYS_FROM = 300  # images
_LARGEST_REUSED_GRID = 16
_BRIEF_SECONDS = 1.0  # Work that ends sooner shows no progress bar.

logger = logging.getLogger(__name__)


class _Wanted(NamedTuple):
    path: Path
    records: int
    compute: Callable[[int], Iterable[np.ndarray]]  # told how many records are missing in all


def feature_folder(encoder: FeatureFunction, grid_size: int | None = None) -> Path:
    precision = "-bfloat16" if encoder.in_bfloat16 else ""
    name = Path(encoder.name).name  # A SmolVLM may be named by its folder.
    return _folder(f"{name}-{grid_size or encoder.grid_size}-{encoder.fingerprint()}{precision}")


def cached_features(
    data_folder: Path, shards: Sequence[Shard], encoder: FeatureFunction
) -> list[Path]:
    """One file per shard, with one record per image. Encodes the shards that have none yet."""

    def encode(shard: Shard, missing: int) -> Iterator[np.ndarray]:
        if not encoder.grid_size and (grids := _with_any_grid(shard, encoder)):
            return (features[:1] for features in grids)
        return encode_shard(data_folder / shard.file, encoder, missing >= _XLA_PAYS_FROM)

    wanted = _per_shard(feature_folder(encoder), shards, encode)
    return _ensure(
        wanted, _float16_bytes(encoder.feature_shape), f"Encoding with {encoder.name}", "image"
    )


def _with_any_grid(shard: Shard, encoder: FeatureFunction) -> Iterator[np.ndarray] | None:
    """The summary is the same beside every grid, so it need not be encoded again."""
    channels = encoder.feature_shape[1]
    for side in range(1, _LARGEST_REUSED_GRID + 1):
        path = feature_folder(encoder, side) / f"{shard.images_digest}.tfrecord"
        if _is_whole(path, shard.images, _float16_bytes(shape := (1 + side**2, channels))):
            return read_features([path], shape)
    return None


def _is_whole(path: Path, records: int, value_bytes: int) -> bool:
    return path.exists() and path.stat().st_size == records * (value_bytes + _FRAME_BYTES)


def cached_digests(data_folder: Path, shards: Sequence[Shard]) -> list[bytes]:
    """The SHA-256 of each photo, by which a model knows the ones that it has trained on."""

    def compute(shard: Shard, missing: int) -> Iterator[np.ndarray]:
        for photo in read_images(data_folder / shard.file):
            yield np.frombuffer(hashlib.sha256(photo).digest(), np.uint8)

    wanted = _per_shard(_folder("sha256"), shards, compute)
    files = _ensure(wanted, hashlib.sha256().digest_size, "Hashing photos", "image", _BRIEF_SECONDS)
    return list(_read_records(files))


def stand_in_path(scenes: Sequence[Scene], text: TextFunction) -> Path:
    return _folder(f"{text.name}-{text.fingerprint()}") / f"{digest(scenes)}.tfrecord"


def cached_stand_ins(
    shards: Sequence[Sequence[Scene]], text: TextFunction, shape: tuple[int, int]
) -> list[Path]:
    """As `cached_features`, for shards of scenes."""

    def encode(scenes: Sequence[Scene], missing: int) -> np.ndarray:
        return text.encode(scenes).astype(np.float16)

    wanted = [
        _Wanted(stand_in_path(scenes, text), len(scenes), functools.partial(encode, scenes))
        for scenes in shards
    ]
    return _ensure(wanted, _float16_bytes(shape), f"Encoding with {text.name}", "scene")


def stored(shards: Sequence[np.ndarray]) -> list[Path]:
    """Files for features that are at hand, so that they can stream with the others."""
    paths = []
    for shard in shards:
        features = shard.astype(np.float16)
        paths.append(
            _folder("given") / f"{hashlib.sha256(features.tobytes()).hexdigest()}.tfrecord"
        )
        write_features(paths[-1], features)
    return paths


def encode_shard(path: Path, encoder: FeatureFunction, xla: bool = False) -> Iterator[np.ndarray]:
    """The float16 features of each image in a shard of photos."""
    batch_size = 32 if tf.config.list_logical_devices("GPU") else 4
    photos = read_images(path)
    load = functools.partial(load_pixels, size=encoder.image_size, via=encoder.resized_via)
    with ThreadPoolExecutor(4) as pool:
        while batch := list(itertools.islice(photos, batch_size)):
            pixels = list(pool.map(load, batch))
            if xla:  # It would compile again for a shorter batch.
                pixels += pixels[-1:] * (batch_size - len(batch))
            yield from _as_float16(encoder.encode(np.stack(pixels), xla)[: len(batch)])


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


def read_features(files: Sequence[Path], shape: tuple[int, int]) -> Iterator[np.ndarray]:
    return (np.frombuffer(record, np.float16).reshape(shape) for record in _read_records(files))


def parse_features(records: tf.Tensor, shape: tuple[int, int]) -> tf.Tensor:
    """Records `[images]` to float16 `[images, *shape]`. An empty record gives zeros."""
    values = tf.io.decode_raw(records, tf.int16, fixed_length=_float16_bytes(shape))
    # Padded decoding has no float16 kernel.
    return tf.reshape(tf.bitcast(values, tf.float16), [-1, *shape])


def damaged_records_error(files: Iterable[Path]) -> CaptionError:
    """TensorFlow does not say in which file a checksum failed, so they are read again."""
    damaged = next(filter(_is_damaged, files), "A shard of photos or of cached features")
    return CaptionError(
        f"{damaged} is damaged. Delete it and run the command again: cached features are "
        "recomputed, and `prepare` rewrites a missing shard of photos."
    )


def _read_records(files: Sequence[Path]) -> Iterator[bytes]:
    try:
        yield from tf.data.TFRecordDataset(list(map(str, files))).as_numpy_iterator()
    except tf.errors.DataLossError:
        raise damaged_records_error(files) from None


def _is_damaged(file: Path) -> bool:
    try:
        collections.deque(tf.data.TFRecordDataset(str(file)), maxlen=0)
    except tf.errors.DataLossError:
        return True
    return False


def _as_float16(features: np.ndarray) -> np.ndarray:
    if not np.abs(features).max() <= np.finfo(np.float16).max:
        raise CaptionError(
            "The encoder gives features that are NaN or beyond 65,504. Check that its mean and "
            "std are those the backbone expects, or end the backbone with a normalisation."
        )
    return features.astype(np.float16)


def _folder(key: str) -> Path:
    return cache_folder(f"features-v{FORMAT_VERSION}") / key


def _per_shard(
    folder: Path, shards: Sequence[Shard], compute: Callable[[Shard, int], Iterable[np.ndarray]]
) -> list[_Wanted]:
    return [
        _Wanted(
            folder / f"{each.images_digest}.tfrecord", each.images, functools.partial(compute, each)
        )
        for each in shards
    ]


def _float16_bytes(shape: tuple[int, int]) -> int:
    return 2 * shape[0] * shape[1]


def _ensure(
    wanted: Sequence[_Wanted], value_bytes: int, task: str, unit: str, quiet_seconds: float = 0
) -> list[Path]:
    def missing() -> list[_Wanted]:
        return [each for each in wanted if not _is_whole(each.path, each.records, value_bytes)]

    if missing():
        # Workers that share a cache take turns, and the later ones find the work done.
        with locked(wanted[0].path.parent, wait=True):
            _compute(missing(), task, unit, quiet_seconds)
    return [each.path for each in wanted]


def _compute(missing: Sequence[_Wanted], task: str, unit: str, quiet_seconds: float) -> None:
    total = sum(each.records for each in missing)
    with tqdm(total=total, desc=task, unit=unit, delay=quiet_seconds, disable=None) as progress:
        if progress.disable and not quiet_seconds:
            logger.info("%s: %d %ss.", task, total, unit)

        def counted(records: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            for record in records:
                yield record
                progress.update()

        for each in missing:
            write_features(each.path, counted(each.compute(total)))
