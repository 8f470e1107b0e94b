"""From sources of examples to the data set that `model.fit` reads. It changes no model."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from keras_caption.data import feature_cache
from keras_caption.data.records import image_bytes
from keras_caption.data.spec import DatasetSpec, Examples, Provenance, Served, Source
from keras_caption.data.stream import (
    MAX_LANES,
    Batch,
    ReadImages,
    Stream,
    default_batch_size,
    plan_rows,
)
from keras_caption.errors import CaptionError
from keras_caption.images.photos import load_pixels
from keras_caption.text.style import evened
from keras_caption.text.tokens import END, MAX_CAPTION_TOKENS, UNKNOWN

logger = logging.getLogger(__name__)

_HIGH_UNKNOWN_RATE = 0.1
_REHEARSED_PER_SHARD = 32  # Many small shards mix well with the few of a small data set.


def make_dataset(
    sources: Sequence[Source],
    spec: DatasetSpec,
    batch_size: int | None,
    *,
    split: str,
    name: str,
    identity: str,
) -> tf.data.Dataset:
    training = split == "train"
    tokenizer = spec.vocabulary
    scenes = [scene for source in sources for scene in source.scenes]
    if not (tokenizer.is_lower_case or tokenizer.takes_prompt):
        scenes = evened(scenes)
    own = list(filter(None, scenes))
    lengths, counts = tokenizer.measure(list(itertools.chain(*own)))
    _warn_of_lost_words(split, lengths, counts)
    counts[END], captions = np.count_nonzero(lengths), len(lengths)
    rehearsed = (
        spec.rehearsal(len(own), _examples(sources)) if training and spec.rehearsal else None
    )
    own_sources = sources
    if rehearsed:
        sources = [*sources, _rehearsed_source(rehearsed)]
        restyled = [tuple(map(tokenizer.restyled, scene)) for scene in rehearsed.scenes]
        more, _ = tokenizer.measure(list(itertools.chain(*restyled)))
        scenes += restyled
        lengths = np.append(lengths, more)
    lengths = np.minimum(lengths, MAX_CAPTION_TOKENS)
    if batch_size is None and spec.batch_size:
        batch_size = spec.batch_size(min(MAX_LANES, max(map(len, scenes))) * int(lengths.max()))
    elif batch_size is None:
        batch_size = default_batch_size(sum(map(bool, scenes)))
    if batch_size < 1:
        raise CaptionError(f"batch_size must be at least 1, but is {batch_size}.")
    rows = plan_rows(list(map(len, scenes)), lengths, batch_size)
    if training and rows.batch_size < batch_size:
        logger.warning(
            "A batch size of %d is more than the data fills, so it is %d.",
            batch_size,
            rows.batch_size,
        )
    files = [file for source in sources for file in source.files]
    served = Served(own_sources, rows.image)
    dataset = Stream(
        files=files,
        images_per_file=[count for source in sources for count in source.images_per_file],
        read_images=_image_reader(sources, rows.image, spec, training),
        rows=rows,
        captions=list(itertools.chain(*scenes)),
        vocabulary=tokenizer,
        weight=rows.steps / float(lengths.sum() + np.count_nonzero(lengths)),
        epoch_seed=spec.epoch_seed if training else None,
        few_shapes=spec.few_shapes,
        workers=spec.workers,
        on_batch=served.note,
    ).dataset()
    return Provenance(
        owner=spec.owner,
        name=name,
        identity=identity,
        captions=captions,
        batch_size=batch_size,
        steps=rows.steps,
        rehearses=rehearsed is not None,
        token_counts=counts,
        files=files,
        examples=functools.partial(_examples, sources),
        scenes=own,
        served=served,
    ).attached_to(dataset)


def _rehearsed_source(examples: Examples) -> Source:
    starts = range(_REHEARSED_PER_SHARD, len(examples.features), _REHEARSED_PER_SHARD)
    shards = np.split(examples.features, starts)
    return Source(feature_cache.stored(shards), list(map(len, shards)), examples.scenes)


def _examples(sources: Sequence[Source]) -> Iterator[Examples]:
    for source in sources:
        yield from source.examples() if source.examples else ()


def _image_reader(
    sources: Sequence[Source], image_of_row: np.ndarray, spec: DatasetSpec, training: bool
) -> ReadImages:
    size, shape = spec.encoder.image_size, spec.encoder.feature_shape
    source_of_image = np.repeat(range(len(sources)), [len(each.scenes) for each in sources])
    # The row after the last is the empty one that fills short batches.
    source_of_row = np.append(source_of_image[image_of_row], -1)

    def pixels(records: tf.Tensor, rows: tf.Tensor, seed: tf.Tensor) -> Batch:
        decoded = tf.ensure_shape(_parse_pixels(records, size), [None, size, size, 3])
        changed = _augment(decoded, rows, seed) if training else decoded
        return {"pixels": tf.ensure_shape(changed, decoded.shape)}

    def features(records: tf.Tensor, rows: tf.Tensor, seed: tf.Tensor) -> Batch:
        packed = feature_cache.parse_features(records, shape)
        for index, source in enumerate(sources):
            if source.deviations:
                deviations = source.deviations(_normal_noise(rows, seed, shape[1]))
                applies = tf.gather(source_of_row == index, rows)[:, None]
                packed += tf.cast(tf.where(applies, deviations, 0.0), packed.dtype)[:, None]
        return {"features": packed}

    return pixels if spec.encoder.trainable else features


def _normal_noise(rows: tf.Tensor, seed: tf.Tensor, width: int) -> tf.Tensor:
    """Drawn by the row's number, so that it is the same however a batch is split."""
    return tf.map_fn(
        lambda row: tf.random.stateless_normal([width], tf.stack([seed, row])),
        rows,
        fn_output_signature=tf.float32,
    )


def _warn_of_lost_words(split: str, lengths: np.ndarray, counts: np.ndarray) -> None:
    if not lengths.any():
        raise CaptionError(f"No caption in the split {split!r} has a word. Check the captions.")
    unknown_rate = counts[UNKNOWN] / counts.sum()
    if split == "train" and unknown_rate > _HIGH_UNKNOWN_RATE:
        logger.warning(
            "%.0f%% of the words in the split %r are unknown to the model, which can never write "
            "them. A loaded model takes new words through model.extended(data.vocabulary). With "
            "--lowercase, lower --min-count, raise --max-words, or use --tokenizer wordpiece.",
            100 * unknown_rate,
            split,
        )
    if too_long := np.count_nonzero(lengths > MAX_CAPTION_TOKENS):
        logger.warning(
            "%d captions in the split %r pass %d tokens; the model learns only that many of each.",
            too_long,
            split,
            MAX_CAPTION_TOKENS,
        )


def _parse_pixels(records: tf.Tensor, size: int) -> tf.Tensor:
    """Records `[images]` to uint8 `[images, size, size, 3]`. An empty record gives zeros."""
    present = tf.where(records != "")
    photos = image_bytes(tf.gather_nd(records, present))

    def decode(photos: np.ndarray) -> np.ndarray:
        pixels = [load_pixels(photo, size) for photo in photos]
        return np.array(pixels, np.uint8).reshape(-1, size, size, 3)

    # Pillow decodes, as it does when captioning: TensorFlow knows neither HEIC nor EXIF.
    pixels = tf.numpy_function(decode, [photos], tf.uint8, stateful=False)
    return tf.scatter_nd(present, pixels, [tf.size(records, tf.int64), size, size, 3])


def _augment(pixels: tf.Tensor, rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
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
