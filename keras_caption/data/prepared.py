"""Prepared data as the Python interface hands it out: photos with captions, and text alone."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.data import feature_cache
from keras_caption.data.datasets import make_dataset
from keras_caption.data.records import read_images
from keras_caption.data.shards import digest
from keras_caption.data.sources import CaptionSource
from keras_caption.data.spec import Consumer, Examples, FeatureFunction, Scene, Source, TextFunction
from keras_caption.data.writing import announce_division, resolve_data, write_prepared
from keras_caption.errors import CaptionError
from keras_caption.readers.examples import read_scenes
from keras_caption.readers.schema import Options
from keras_caption.storage.files import PathLike
from keras_caption.storage.manifest import Entry, Split, read_entries, read_manifest
from keras_caption.text.vocabulary import Vocabulary

_EXAMPLES_AT_ONCE = 256

SCENES_PER_SHARD = 256
TEXT_OPTIONS = ("encoding", "caption_column", "language", "task", "wrappers")


def prepare(
    source: CaptionSource | None = None,
    out: PathLike | None = None,
    *,
    text: PathLike | Iterable[PathLike] | None = None,
    **options: Any,
) -> PreparedData:
    """Reads photos and their captions into TFRecord shards, or opens a prepared folder.

    Args:
        source: A folder, an annotation file, a folder that is prepared already, or any iterable
            of (photo, captions).
        out: Where the shards go. By default, the user's cache folder.
        text: A file of captions without photos, or several. They join the training split, with
            or without a `source`.
        **options: `images` (the photos' folder), `split` (puts every image in that one),
            `files`, `encoding`, `image_column`, `caption_column`, `language`, `task`, `text_files`
            and `wrappers`, where the source leaves them open.
            `overwrite=True` lets `out` replace the prepared data of another source.
    """
    if source is None and (text is None or out is not None):
        raise CaptionError(
            "There are no photos to prepare. Give photos with captions, or only a file of text."
        )
    reading = {name: options.get(name) for name in TEXT_OPTIONS}
    scenes = None if text is None else TextSet(text, Options(**reading))
    if source is None:
        return PreparedData(None, scenes)
    if out is None:
        photos = PhotoSet(resolve_data(source, **options))
        announce_division(photos.manifest)
        return PreparedData(photos, scenes)
    write_prepared(source, out, **options)
    return PreparedData(PhotoSet(Path(out).expanduser()), scenes)


def require_prepared(data: object) -> None:
    if not isinstance(data, PreparedData):
        raise CaptionError(f"data must come from keras_caption.prepare(folder), but is {data!r}.")


class PreparedData:
    """Photos and raw captions, which serve any vocabulary and any encoder."""

    def __init__(self, photos: PhotoSet | None, text: TextSet | None = None):
        self._photos, self.text = photos, text

    def __repr__(self) -> str:
        text = f" and {len(self.text.scenes)} scenes of text" if self.text else ""
        return f"<PreparedData {self.splits}{text}>"

    @property
    def photos(self) -> PhotoSet:
        if self._photos is None:
            raise CaptionError("This needs photos, and the data has only text. Add some photos.")
        return self._photos

    @property
    def folder(self) -> Path:
        return self.photos.folder

    @property
    def splits(self) -> dict[str, int]:
        """The number of images in each split that has any."""
        splits = self._photos.manifest.splits if self._photos else {}
        return {name: split.images for name, split in splits.items()}

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        """The training split's vocabulary, with the defaults of `Vocabulary.from_captions`."""
        vocabulary = Vocabulary.from_captions(self.captions("train"))
        vocabulary.counted_from = self  # `extended` looks at its photos.
        return vocabulary

    def captions(self, split: str) -> list[str]:
        photos, text = self._parts(split)
        scenes = [entry.captions for entry in photos.entries(split)] if photos else []
        return [caption for scene in scenes + (text.scenes if text else []) for caption in scene]

    def dataset(
        self, split: str, model: Consumer, batch_size: int | None = None
    ) -> tf.data.Dataset:
        """Batches for `model.fit`. Call it after `model.compile`.

        A frozen encoder's features are cached first. The training split is shuffled by the
        model's seed and the epoch.

        Args:
            batch_size: Images in a batch, on all devices together, each with its captions.
        """
        spec, (photos, text) = model.dataset_spec(), self._parts(split)
        sources, names, identities = [], [], []
        if text:  # First, as it may refuse the model before any photo is encoded.
            sources, names = [text.source(spec.encoder)], [file.name for file in text.files]
            identities = [text.identity]
        if photos:
            sources.insert(0, photos.source(split, spec.encoder))
            names.insert(0, photos.manifest.source_name)
            identities.append(photos.manifest.identity)
        identity = identities[0] if len(identities) == 1 else digest(identities)
        name = ", ".join(names)
        return make_dataset(sources, spec, batch_size, split=split, name=name, identity=identity)

    def where(self, keep: Callable[[Entry], bool]) -> PreparedData:
        """A view of some of the photos, for experiments."""
        return PreparedData(PhotoSet(self.folder, keep), self.text)

    def _parts(self, split: str) -> tuple[PhotoSet | None, TextSet | None]:
        if self.text and split == "train":
            return self._photos if split in self.splits else None, self.text
        return self.photos, None


class PhotoSet:
    """With `keep`, a view of some of the photos, which shares the shards and cached features."""

    def __init__(self, folder: PathLike, keep: Callable[[Entry], bool] | None = None):
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        self._keep = keep
        self._entries: dict[str, list[Entry]] = {}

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

    def digests(self, split: str) -> list[bytes]:
        """The SHA-256 of each photo's bytes, in the order of `entries`."""
        stored = feature_cache.cached_digests(self.folder, self.split(split).shards)
        return list(itertools.compress(stored, self._kept(split)))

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

    def source(self, split: str, encoder: FeatureFunction) -> Source:
        stored = zip(self._stored_entries(split), self._kept(split), strict=True)
        return Source(
            self._files(split, encoder),
            [shard.images for shard in self.split(split).shards],
            [entry.captions if kept else () for entry, kept in stored],
            functools.partial(self._examples, split, encoder),
            digests=functools.partial(
                feature_cache.cached_digests, self.folder, self.split(split).shards
            ),
        )

    def _examples(self, split: str, encoder: FeatureFunction) -> Iterator[Examples]:
        scenes = (entry.captions for entry in self.entries(split))
        for features in self.features(split, encoder, _EXAMPLES_AT_ONCE):
            yield Examples(features, list(itertools.islice(scenes, len(features))))

    def _stored_entries(self, split: str) -> list[Entry]:
        if split not in self._entries:
            self.split(split)  # Its message names the splits that there are.
            self._entries[split] = read_entries(self.folder, split)
        return self._entries[split]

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


class TextSet:
    """Scenes in shards. No shard spans two files, so adding a file encodes only that one."""

    def __init__(self, files: PathLike | Iterable[PathLike], options: Options):
        given = [files] if isinstance(files, str | os.PathLike) else files
        self.files = [_existing_file(path) for path in given]
        if not self.files:
            raise CaptionError("text names no file. Give a file of captions, or leave it out.")
        self.shards: list[Sequence[Scene]] = []
        for path in self.files:
            scenes = read_scenes(path, options)
            starts = range(0, len(scenes), SCENES_PER_SHARD)
            self.shards += [scenes[start : start + SCENES_PER_SHARD] for start in starts]
        self.scenes = [scene for shard in self.shards for scene in shard]

    @functools.cached_property
    def identity(self) -> str:
        return digest(self.scenes)

    def source(self, encoder: FeatureFunction) -> Source:
        text = encoder.text_encoder()
        if encoder.grid_size:
            raise CaptionError(
                "Text stands in for a photo's summary, but this model also reads a grid. Make the "
                "model with grid_size=0, or start from the preset general."
            )
        if encoder.trainable:
            raise CaptionError("Text cannot fine-tune the encoder. Leave one of the two out.")
        files = feature_cache.cached_stand_ins(self.shards, text, encoder.feature_shape)
        examples = functools.partial(self._examples, files, text, encoder.feature_shape)
        return Source(files, list(map(len, self.shards)), self.scenes, examples, text.deviations)

    def _examples(
        self, files: Sequence[Path], text: TextFunction, shape: tuple[int, int]
    ) -> Iterator[Examples]:
        random = np.random.default_rng(0)
        # A file's first rows need not be typical of it.
        for index in random.permutation(len(files)):
            expected = np.stack(list(feature_cache.read_features([files[index]], shape)))
            noise = random.standard_normal((len(expected), shape[1]), np.float32)
            yield Examples(
                expected + np.asarray(text.deviations(noise))[:, None], self.shards[index]
            )


def _existing_file(path: object) -> Path:
    if isinstance(path, str | os.PathLike) and os.path.isfile(os.path.expanduser(path)):  # noqa: PTH111, PTH113
        return Path(path).expanduser()
    raise CaptionError(
        f"There is no file at {str(path)[:200]!r}. Text is given as files: tables with a caption "
        "column, or one caption on each line."
    )
