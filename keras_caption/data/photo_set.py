"""A prepared folder's photos: their captions, their bytes and their features."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from keras_caption.data import feature_cache
from keras_caption.data.manifest import Entry, Split, read_entries, read_manifest
from keras_caption.data.needs import Examples, FeatureFunction
from keras_caption.data.portion import Portion
from keras_caption.data.records import read_images
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike

_EXAMPLES_AT_ONCE = 256


class PhotoSet:
    """With `keep`, a view of some of the photos, which shares the shards and cached features."""

    def __init__(self, folder: PathLike, keep: Callable[[Entry], bool] | None = None):
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        self._keep = keep

    def split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            raise CaptionError(
                f"{self.manifest.source_name} has no images in the split {name!r}. "
                f"Choose one of: {', '.join(self.manifest.splits)}."
            )
        return self.manifest.splits[name]

    def entries(self, split: str) -> list[Entry]:
        return list(filter(self._keep, self._stored_entries(split)))

    def images(self, split: str) -> Iterator[bytes]:
        """The encoded photos, in the order of `entries`."""
        shards = (read_images(self.folder / shard.file) for shard in self.split(split).shards)
        return itertools.compress(itertools.chain.from_iterable(shards), self._kept(split))

    def features(
        self, split: str, encoder: FeatureFunction, batch_size: int
    ) -> Iterator[np.ndarray]:
        """Float16 features, in the order of `entries`."""
        files = self._files(split, encoder)
        images: Iterator[np.ndarray]
        if encoder.trainable:  # Its weights move, so a cache would never be read twice.
            images = (image for f in files for image in feature_cache.encode_shard(f, encoder))
        else:
            images = feature_cache.read_features(files, encoder.feature_shape)
        kept = itertools.compress(images, self._kept(split))
        while batch := list(itertools.islice(kept, batch_size)):
            yield np.stack(batch)

    def portion(self, split: str, encoder: FeatureFunction) -> Portion:
        stored = zip(self._stored_entries(split), self._kept(split), strict=True)
        return Portion(
            self._files(split, encoder),
            [shard.images for shard in self.split(split).shards],
            [entry.captions if kept else () for entry, kept in stored],
            functools.partial(self._examples, split, encoder),
            photos=functools.partial(self.images, split),
        )

    def _examples(self, split: str, encoder: FeatureFunction) -> Iterator[Examples]:
        scenes = (entry.captions for entry in self.entries(split))
        for features in self.features(split, encoder, _EXAMPLES_AT_ONCE):
            yield Examples(features, list(itertools.islice(scenes, len(features))))

    def _stored_entries(self, split: str) -> list[Entry]:
        self.split(split)
        return read_entries(self.folder, split)

    def _kept(self, split: str) -> list[bool]:
        if self._keep is None:
            return [True] * self.split(split).images
        return list(map(self._keep, self._stored_entries(split)))

    def _files(self, split: str, encoder: FeatureFunction) -> list[Path]:
        """The shards to stream: of photos if the encoder is being trained, else of features."""
        shards = self.split(split).shards
        if encoder.trainable:
            return [self.folder / shard.file for shard in shards]
        return feature_cache.cached_features(self.folder, shards, encoder)
