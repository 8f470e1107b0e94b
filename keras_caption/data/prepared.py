"""A prepared data set, as the Python interface hands it out."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from keras_caption.data import features
from keras_caption.data.augment import augment, parse_pixels
from keras_caption.data.manifest import Entry, Manifest, Split, read_entries, read_manifest
from keras_caption.data.records import read_images
from keras_caption.data.rows import default_batch_size, plan_rows
from keras_caption.data.stream import Batch, Stream, Workers
from keras_caption.data.vocabulary import Vocabulary
from keras_caption.data.writing import resolve_data, write_prepared
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike
from keras_caption.tokens import END, MAX_CAPTION_TOKENS, UNKNOWN

logger = logging.getLogger(__name__)

_HIGH_UNKNOWN_RATE = 0.1
_CALIBRATION_IMAGES = 256


class Consumer(Protocol):
    """What a stream has to know of the model that it feeds."""

    vocabulary: Vocabulary
    jit_compile: bool
    _encoder: Encoder

    def _workers(self) -> Workers: ...
    def _epoch_seed(self) -> int: ...
    def _is_calibrated(self) -> bool: ...
    def _calibrate(self, features: np.ndarray, token_counts: np.ndarray) -> None: ...


@dataclass(frozen=True)
class Origin:
    """What a data set was made from and for. One derived from it, as by `take`, has none."""

    model: Consumer
    manifest: Manifest
    images: int
    captions: int
    batch_size: int
    token_counts: np.ndarray
    files: list[Path]


def origin_of(dataset: object) -> Origin | None:
    return getattr(dataset, "_caption_origin", None)


def require_prepared(data: object) -> None:
    if not isinstance(data, PreparedData):
        raise CaptionError(f"data must come from keras_caption.prepare(folder), but is {data!r}.")


def prepare(source: PathLike, out: PathLike | None = None, **options: Any) -> PreparedData:
    """Reads photos and their captions into TFRecord shards, or opens a prepared folder.

    Args:
        source: A folder, an annotation file, or a folder that is prepared already.
        out: Where the shards go. By default, the user's cache folder.
        **options: `images` (the photos' folder), `split` (puts every image in that one),
            `encoding`, `image_column` and `caption_column`, where the source leaves them open.
    """
    if out is None:
        return PreparedData(resolve_data(source, **options))
    write_prepared(source, out, **options)
    return PreparedData(out)


class PreparedData:
    """Shards of photos and raw captions, which serve any vocabulary and any encoder."""

    def __init__(self, folder: PathLike):
        self.folder = Path(folder)
        self._manifest = read_manifest(self.folder)
        self._keep: Callable[[Entry], bool] = _every

    def __repr__(self) -> str:
        return f"<PreparedData {self.splits}>"

    @property
    def splits(self) -> dict[str, int]:
        """The number of images in each split that has any."""
        return {name: split.images for name, split in self._manifest.splits.items()}

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        """The training split's vocabulary, with the defaults of `Vocabulary.from_captions`."""
        return Vocabulary.from_captions(self.captions("train"))

    def captions(self, split: str) -> list[str]:
        return [caption for entry in self._entries(split) for caption in entry.captions]

    def dataset(
        self, split: str, model: Consumer, batch_size: int | None = None
    ) -> tf.data.Dataset:
        """Batches for `model.fit`. Call it after `model.compile`.

        A frozen encoder's features are cached first. The training split is shuffled by the
        model's seed and the epoch, and sets a new model's feature statistics.

        Args:
            batch_size: Images in a batch, on all devices together, each with its captions.
        """
        shards, stored = self._split(split).shards, read_entries(self.folder, split)
        entries = list(filter(self._keep, stored))
        if batch_size is None:
            batch_size = default_batch_size(len(entries))
        if batch_size < 1:
            raise CaptionError(f"batch_size must be at least 1, but is {batch_size}.")
        captions = [caption for entry in entries for caption in entry.captions]
        lengths, counts = model.vocabulary._measure(captions)
        _warn_of_lost_words(split, lengths, counts)
        lengths = np.minimum(lengths, MAX_CAPTION_TOKENS)
        counts[END] = np.count_nonzero(lengths)
        per_image = [len(entry.captions) * self._keep(entry) for entry in stored]
        rows = plan_rows(per_image, lengths, batch_size)
        encoder, training = model._encoder, split == "train"
        if (training or "train" not in self.splits) and not model._is_calibrated():
            sample = next(self._features(split, encoder, _CALIBRATION_IMAGES))
            model._calibrate(sample, counts)
        files = self._files(split, encoder)
        dataset = Stream(
            files=files,
            images_per_file=[shard.images for shard in shards],
            read_images=functools.partial(_read_images, encoder, encoder.trainable, training),
            rows=rows,
            captions=captions,
            vocabulary=model.vocabulary,
            weight=rows.steps / float(lengths.sum() + counts[END]),
            epoch_seed=model._epoch_seed if training else None,
            few_shapes=bool(model.jit_compile),
            workers=model._workers(),
        ).dataset()
        dataset._caption_origin = Origin(
            model, self._manifest, len(entries), len(captions), batch_size, counts, files
        )
        return dataset

    def _split(self, split: str) -> Split:
        if split not in self._manifest.splits:
            raise CaptionError(
                f"{self._manifest.source_name} has no images in the split {split!r}. "
                f"Choose one of: {', '.join(self._manifest.splits)}."
            )
        return self._manifest.splits[split]

    def _where(self, keep: Callable[[Entry], bool]) -> PreparedData:
        """A view of some images, for experiments. It shares the shards and the cached features."""
        view = PreparedData(self.folder)
        view._keep = keep
        return view

    def _entries(self, split: str) -> list[Entry]:
        self._split(split)
        return list(filter(self._keep, read_entries(self.folder, split)))

    def _kept(self, split: str) -> list[bool]:
        return list(map(self._keep, read_entries(self.folder, split)))

    def _photos(self, split: str) -> Iterator[bytes]:
        shards = (read_images(self.folder / shard.file) for shard in self._split(split).shards)
        return itertools.compress(itertools.chain.from_iterable(shards), self._kept(split))

    def _files(self, split: str, encoder: Encoder) -> list[Path]:
        """The shards to stream: of photos if the encoder is being trained, else of features."""
        shards = self._split(split).shards
        if encoder.trainable:
            return [self.folder / shard.file for shard in shards]
        return features.cached_features(self.folder, shards, encoder)

    def _features(self, split: str, encoder: Encoder, batch_size: int) -> Iterator[np.ndarray]:
        """Float16 features in the order of `_entries`."""
        files = self._files(split, encoder)
        if encoder.trainable:  # Its weights move, so a cache would never be read twice.
            images = (each.tobytes() for f in files for each in features.encode_shard(f, encoder))
            records = tf.data.Dataset.from_generator(
                lambda: images, output_signature=tf.TensorSpec([], tf.string)
            )
        else:
            records = tf.data.TFRecordDataset([str(file) for file in files])
        if self._keep is not _every:
            kept = tf.data.Dataset.from_tensor_slices(self._kept(split))
            pairs = tf.data.Dataset.zip(records, kept)
            records = pairs.filter(lambda _, keep: keep).map(lambda record, _: record)
        try:
            for batch in records.batch(batch_size):
                yield features.parse_features(batch, encoder.feature_shape).numpy()
        except tf.errors.DataLossError:
            raise features.damaged_records_error(files) from None


def _every(entry: Entry) -> bool:
    return True


def _read_images(
    encoder: Encoder,
    as_pixels: bool,
    training: bool,
    records: tf.Tensor,
    rows: tf.Tensor,
    seed: tf.Tensor,
) -> Batch:
    if not as_pixels:
        return {"features": features.parse_features(records, encoder.feature_shape)}
    size = encoder.image_size
    pixels = tf.ensure_shape(parse_pixels(records, size), [None, size, size, 3])
    if training:
        pixels = tf.ensure_shape(augment(pixels, rows, seed), pixels.shape)
    return {"pixels": pixels}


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
