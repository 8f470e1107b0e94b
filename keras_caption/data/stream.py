"""The tf.data stream from shards to batches.

A batch holds `features` `[images, 1 + locations, channels]` or `pixels` `[images, size, size, 3]`,
`tokens` `[images, lanes, time]`, and `weight` `[images]`, by which a row's summed loss is
multiplied. The weight is the same for the whole epoch, so a token counts as much in a batch of
long captions as in a short last one, and no replica needs to know what the others hold.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_caption.data.spec import Workers
from keras_caption.text.tokenizer import Tokenizer
from keras_caption.text.tokens import END, MAX_CAPTION_TOKENS

MAX_LANES = 5
_MAX_BUCKETS = 8
_LARGEST_PADDED_BATCH = 64  # Short batches are padded, and the padding takes memory too.
_BATCHES_PER_BUCKET = 8  # With fewer, the same images would meet in every epoch.

Batch = dict[str, tf.Tensor]
# (records, row numbers, the epoch's seed) to the batch's `features` or `pixels`
ReadImages = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], Batch]

_SHUFFLE_BYTES = 256 << 20
_SHUFFLE_ROWS = 2048
_OPEN_SHARDS = 8


@dataclass(frozen=True)
class Rows:
    """A row is an image with up to `MAX_LANES` of its captions. More captions take more rows."""

    image: np.ndarray  # [rows]
    captions: np.ndarray  # [rows, lanes], indices into the split's captions; -1 is an empty lane
    bucket: np.ndarray  # [rows]
    bucket_lengths: np.ndarray  # [buckets], the longest caption in each, in words
    batch_size: int

    @property
    def steps(self) -> int:
        return int(np.ceil(np.bincount(self.bucket) / self.batch_size).sum())


def plan_rows(captions_per_image: Sequence[int], lengths: np.ndarray, batch_size: int) -> Rows:
    lanes = min(MAX_LANES, max(captions_per_image))
    images, rows = [], []
    first = 0
    for image, count in enumerate(captions_per_image):
        for start in range(first, first + count, lanes):
            images.append(image)
            rows.append([i if i < first + count else -1 for i in range(start, start + lanes)])
        first += count
    if batch_size > max(len(rows), _LARGEST_PADDED_BATCH):
        batch_size = len(rows)
    captions = np.array(rows, np.int32)
    longest = np.append(lengths, 0)[captions].max(axis=1)
    buckets = np.clip(len(rows) // (batch_size * _BATCHES_PER_BUCKET), 1, _MAX_BUCKETS)
    shares = np.arange(1, buckets + 1) / buckets
    bucket_lengths = np.unique(np.quantile(longest, shares, method="higher"))
    bucket = np.searchsorted(bucket_lengths, longest)
    return Rows(np.array(images), captions, bucket, bucket_lengths, batch_size)


def default_batch_size(images: int) -> int:
    """32 images, or fewer where that would leave a small data set too few steps to learn in."""
    return 32 if images >= 2_000 else 16 if images >= 800 else 8 if images >= 100 else 4


@dataclass(frozen=True)
class Stream:
    files: Sequence[Path]
    images_per_file: Sequence[int]
    read_images: ReadImages
    rows: Rows
    captions: Sequence[str]
    vocabulary: Tokenizer
    weight: float
    epoch_seed: Callable[[], int] | None  # asked at the start of each pass; None keeps the order
    few_shapes: bool = False  # pad to the bucket's length, so that XLA compiles once per bucket
    workers: Workers = Workers()
    on_batch: Callable[[np.ndarray], None] = lambda rows: None  # told the rows as they are read

    def dataset(self) -> tf.data.Dataset:
        epoch_seed = self.epoch_seed or (lambda: 0)

        def one_pass(_: tf.Tensor) -> tf.data.Dataset:
            seed = tf.numpy_function(lambda: np.int64(epoch_seed()), [], tf.int64)
            return self._batches(tf.ensure_shape(seed, []))

        def hand_out(rows: tf.Tensor, batch: Batch) -> Batch:
            tf.numpy_function(self.on_batch, [rows], [])
            return batch

        options = tf.data.Options()
        # Keras makes four iterators an epoch, and rewriting the graph for each gains nothing here.
        options.experimental_optimization.apply_default_optimizations = False
        options.autotune.enabled = False
        options.experimental_distribute.auto_shard_policy = (
            tf.data.experimental.AutoShardPolicy.DATA
        )
        return (
            tf.data.Dataset.range(1)
            .flat_map(one_pass)
            .apply(tf.data.experimental.assert_cardinality(self.rows.steps))
            .prefetch(2)
            .map(hand_out)  # After the prefetching, as a batch that waits there may never be read.
            .with_options(options)
        )

    def _batches(self, seed: tf.Tensor) -> tf.data.Dataset:
        """One pass of (row numbers, batch)."""
        order = tf.range(len(self.files), dtype=tf.int64)
        if self.epoch_seed:
            order = tf.gather(
                order, tf.argsort(tf.random.stateless_uniform(order.shape, [seed, 0]))
            )
        rows = tf.data.Dataset.from_tensor_slices(order).interleave(
            self._shard_reader(), cycle_length=_OPEN_SHARDS
        )
        if self.epoch_seed:
            # `shuffle` would mix in the global seed, which the graph being traced has inherited.
            tf.compat.v1.get_default_graph().seed = None
            rows = rows.shuffle(self._shuffle_rows(), seed=seed, reshuffle_each_iteration=False)
        bucket = tf.constant(self.rows.bucket, tf.int64)
        size = self.rows.batch_size
        batches = rows.group_by_window(
            lambda row, _: bucket[row], lambda _, window: window.batch(size), window_size=size
        )
        assemble = self._assembler()
        return batches.map(
            lambda rows, records: (rows, assemble(rows, records, seed)), num_parallel_calls=2
        )

    def _shard_reader(self) -> Callable[[tf.Tensor], tf.data.Dataset]:
        """Shard number to its (row, record) pairs.

        Another worker's shard is not opened and gives empty records. Every worker thus forms the
        same batches as one device would, and keeps its own rows of each.
        """
        files = tf.constant([str(file) for file in self.files])
        first_image = tf.constant(np.cumsum([0, *self.images_per_file]), tf.int64)
        rows_per_image = np.bincount(self.rows.image, minlength=sum(self.images_per_file))
        first_row = tf.constant(np.cumsum([0, *rows_per_image]), tf.int64)

        def read(shard: tf.Tensor) -> tf.data.Dataset:
            own = shard % self.workers.count == self.workers.index
            records = tf.data.TFRecordDataset(files[shard : shard + tf.cast(own, tf.int64)])
            records = records.concatenate(tf.data.Dataset.from_tensors("").repeat())
            images = tf.data.Dataset.range(first_image[shard], first_image[shard + 1])
            pairs = tf.data.Dataset.zip(images, records)
            if (rows_per_image == 1).all():
                return pairs
            return pairs.flat_map(
                lambda image, record: tf.data.Dataset.zip(
                    tf.data.Dataset.range(first_row[image], first_row[image + 1]),
                    tf.data.Dataset.from_tensors(record).repeat(),
                )
            )

        return read

    def _assembler(self) -> Callable[[tf.Tensor, tf.Tensor, tf.Tensor], Batch]:
        lanes = self.rows.captions.shape[1]
        # One more row and caption, both empty, fill short batches.
        empty_row = len(self.rows.image)
        texts = tf.constant(["", *self.captions])
        captions = tf.constant(np.vstack([self.rows.captions, np.full((1, lanes), -1)]) + 1)
        padded_length = tf.constant(self.rows.bucket_lengths[self.rows.bucket], tf.int32)

        def assemble(rows: tf.Tensor, records: tf.Tensor, seed: tf.Tensor) -> Batch:
            length = padded_length[rows[0]] if self.few_shapes else None
            rows, records, size = self._fill(rows, records, empty_row)
            lane_texts = tf.reshape(tf.gather(texts, tf.gather(captions, rows)), [-1])
            batch = {
                **self.read_images(records, rows, seed),
                "tokens": tf.reshape(self._tokens(lane_texts, length), [tf.size(rows), lanes, -1]),
                "weight": tf.fill(tf.shape(rows), self.weight),
            }
            batch = {
                name: tf.ensure_shape(value, [size, *value.shape[1:]])
                for name, value in batch.items()
            }
            return tf.nest.map_structure(self._for_every_worker, batch)

        return assemble

    def _fill(
        self, rows: tf.Tensor, records: tf.Tensor, empty_row: int
    ) -> tuple[tf.Tensor, tf.Tensor, int | None]:
        """This worker's rows, padded so that its replicas get as many each, and at least one."""
        replicas = self.workers.replicas // self.workers.count
        if self.workers.count == 1:
            size = static_size = -(-self.rows.batch_size // replicas) * replicas
        else:
            own = records != ""
            rows, records = rows[own], records[own]
            size, static_size = tf.maximum(1, -(-tf.size(rows) // replicas)) * replicas, None
        padding = [[0, size - tf.size(rows)]]
        return (
            tf.pad(rows, padding, constant_values=empty_row),
            tf.pad(records, padding, constant_values=""),
            static_size,
        )

    def _for_every_worker(self, value: tf.Tensor) -> tf.Tensor:
        """tf.distribute cuts a batch into parts and keeps every n-th, so each part is repeated."""
        if self.workers.count == 1:
            return value
        parts = tf.split(value, self.workers.replicas // self.workers.count)
        return tf.concat([part for part in parts for _ in range(self.workers.count)], axis=0)

    def _tokens(self, texts: tf.Tensor, length: tf.Tensor | None) -> tf.Tensor:
        ids = self.vocabulary.encode(texts)
        counts = tf.minimum(tf.cast(ids.row_lengths(), tf.int32), MAX_CAPTION_TOKENS)
        length = tf.maximum(1, tf.reduce_max(counts) if length is None else length)
        words = tf.pad(ids.to_tensor(shape=tf.stack([-1, length])), [[0, 0], [0, 1]])
        # A caption without words is an empty lane, and gets no end token either.
        return words + END * tf.one_hot(
            tf.where(counts > 0, counts, -1), length + 1, dtype=tf.int32
        )

    def _shuffle_rows(self) -> int:
        record_bytes = sum(file.stat().st_size for file in self.files) / sum(self.images_per_file)
        return int(np.clip(_SHUFFLE_BYTES / record_bytes, self.rows.batch_size, _SHUFFLE_ROWS))
