"""Prepared data, as the Python interface hands it out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_caption.data.datasets import make_dataset
from keras_caption.data.manifest import Entry
from keras_caption.data.needs import Consumer
from keras_caption.data.photo_set import PhotoSet
from keras_caption.data.readers.example import Options
from keras_caption.data.shards import digest
from keras_caption.data.sources import Source
from keras_caption.data.text_set import TextSet
from keras_caption.data.vocabulary import Vocabulary
from keras_caption.data.writing import resolve_data, write_prepared
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike


def prepare(
    source: Source | None = None,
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
            `encoding`, `image_column` and `caption_column`, where the source leaves them open.
            `overwrite=True` lets `out` replace the prepared data of another source.
    """
    if source is None and (text is None or out is not None):
        raise CaptionError(
            "There are no photos to prepare. Give photos with captions, or only a file of text."
        )
    reading = {name: options.get(name) for name in ("encoding", "caption_column")}
    scenes = None if text is None else TextSet(text, Options(**reading))
    if source is None:
        return PreparedData(None, scenes)
    if out is None:
        return PreparedData(PhotoSet(resolve_data(source, **options)), scenes)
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
        return Vocabulary.from_captions(self.captions("train"))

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
        needs, (photos, text) = model.data_needs(), self._parts(split)
        portions, names, identities = [], [], []
        if text:  # First, as it may refuse the model before any photo is encoded.
            portions, names = [text.portion(needs.encoder)], [file.name for file in text.files]
            identities = [text.identity]
        if photos:
            portions.insert(0, photos.portion(split, needs.encoder))
            names.insert(0, photos.manifest.source_name)
            identities.append(photos.manifest.identity)
        identity = identities[0] if len(identities) == 1 else digest(identities)
        name = ", ".join(names)
        return make_dataset(portions, needs, batch_size, split=split, name=name, identity=identity)

    def where(self, keep: Callable[[Entry], bool]) -> PreparedData:
        """A view of some of the photos, for experiments."""
        return PreparedData(PhotoSet(self.folder, keep), self.text)

    def _parts(self, split: str) -> tuple[PhotoSet | None, TextSet | None]:
        if self.text and split == "train":
            return self._photos if split in self.splits else None, self.text
        return self.photos, None
