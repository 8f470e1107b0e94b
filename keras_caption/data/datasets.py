"""From portions of examples to the data set that `model.fit` reads. It changes no model."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from keras_caption.data import feature_cache
from keras_caption.data.augment import augment, parse_pixels
from keras_caption.data.needs import Examples, Needs
from keras_caption.data.origin import Origin
from keras_caption.data.portion import Portion
from keras_caption.data.rows import default_batch_size, plan_rows
from keras_caption.data.stream import Batch, ReadImages, Stream
from keras_caption.errors import CaptionError
from keras_caption.tokens import END, MAX_CAPTION_TOKENS, UNKNOWN

logger = logging.getLogger(__name__)

_HIGH_UNKNOWN_RATE = 0.1
_REHEARSED_PER_SHARD = 32  # Many small shards mix well with the few of a small data set.


def make_dataset(
    portions: Sequence[Portion],
    needs: Needs,
    batch_size: int | None,
    *,
    split: str,
    name: str,
    identity: str,
) -> tf.data.Dataset:
    training = split == "train"
    own = [scene for portion in portions for scene in portion.scenes if scene]
    photos = sum(bool(scene) for each in portions if not each.deviations for scene in each.scenes)
    lengths, counts = needs.vocabulary.measure(list(itertools.chain(*own)))
    _warn_of_lost_words(split, lengths, counts)
    counts[END], captions = np.count_nonzero(lengths), len(lengths)
    rehearsed = needs.rehearsal(len(own)) if training and needs.rehearsal else None
    if rehearsed:
        portions = [*portions, _rehearsed_portion(rehearsed)]
        more, _ = needs.vocabulary.measure(list(itertools.chain(*rehearsed.scenes)))
        lengths = np.append(lengths, more)
    scenes = [scene for portion in portions for scene in portion.scenes]
    if batch_size is None:
        batch_size = default_batch_size(sum(map(bool, scenes)))
    if batch_size < 1:
        raise CaptionError(f"batch_size must be at least 1, but is {batch_size}.")
    lengths = np.minimum(lengths, MAX_CAPTION_TOKENS)
    rows = plan_rows(list(map(len, scenes)), lengths, batch_size)
    if training and rows.batch_size < batch_size:
        logger.warning(
            "A batch size of %d is more than the data fills, so it is %d.",
            batch_size,
            rows.batch_size,
        )
    files = [file for portion in portions for file in portion.files]
    dataset = Stream(
        files=files,
        images_per_file=[count for portion in portions for count in portion.images_per_file],
        read_images=_image_reader(portions, rows.image, needs, training),
        rows=rows,
        captions=list(itertools.chain(*scenes)),
        vocabulary=needs.vocabulary,
        weight=rows.steps / float(lengths.sum() + np.count_nonzero(lengths)),
        epoch_seed=needs.epoch_seed if training else None,
        few_shapes=needs.few_shapes,
        workers=needs.workers,
    ).dataset()
    return Origin(
        owner=needs.owner,
        name=name,
        identity=identity,
        images=photos,
        captions=captions,
        batch_size=batch_size,
        steps=rows.steps,
        rehearses=rehearsed is not None,
        token_counts=counts,
        files=files,
        examples=functools.partial(_examples, portions),
        scenes=own,
        photos=lambda: (photo for portion in portions for photo in portion.photos()),
    ).attached_to(dataset)


def _rehearsed_portion(examples: Examples) -> Portion:
    starts = range(_REHEARSED_PER_SHARD, len(examples.features), _REHEARSED_PER_SHARD)
    shards = np.split(examples.features, starts)
    return Portion(feature_cache.stored(shards), list(map(len, shards)), examples.scenes)


def _examples(portions: Sequence[Portion]) -> Iterator[Examples]:
    for portion in portions:
        yield from portion.examples() if portion.examples else ()


def _image_reader(
    portions: Sequence[Portion], image_of_row: np.ndarray, needs: Needs, training: bool
) -> ReadImages:
    size, shape = needs.encoder.image_size, needs.encoder.feature_shape
    portion_of_image = np.repeat(range(len(portions)), [len(each.scenes) for each in portions])
    # The row after the last is the empty one that fills short batches.
    portion_of_row = np.append(portion_of_image[image_of_row], -1)

    def pixels(records: tf.Tensor, rows: tf.Tensor, seed: tf.Tensor) -> Batch:
        decoded = tf.ensure_shape(parse_pixels(records, size), [None, size, size, 3])
        changed = augment(decoded, rows, seed) if training else decoded
        return {"pixels": tf.ensure_shape(changed, decoded.shape)}

    def features(records: tf.Tensor, rows: tf.Tensor, seed: tf.Tensor) -> Batch:
        packed = feature_cache.parse_features(records, shape)
        for index, portion in enumerate(portions):
            if portion.deviations:
                deviations = portion.deviations(_normal_noise(rows, seed, shape[1]))
                applies = tf.gather(portion_of_row == index, rows)[:, None]
                packed += tf.cast(tf.where(applies, deviations, 0.0), packed.dtype)[:, None]
        return {"features": packed}

    return pixels if needs.encoder.trainable else features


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
            "them. Lower --min-count, raise --max-words, or use --tokenizer wordpiece. "
            "A loaded model takes new words through model.extended(data.vocabulary).",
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
