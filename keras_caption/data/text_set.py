"""Captions without photos, for which an encoder's text tower supplies stand-in summaries."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_caption.data import feature_cache
from keras_caption.data.needs import Examples, FeatureFunction, Scene, TextFunction
from keras_caption.data.portion import Portion
from keras_caption.data.readers.example import Options
from keras_caption.data.readers.scenes import read_scenes
from keras_caption.data.shards import digest
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike

SCENES_PER_SHARD = 256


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

    def portion(self, encoder: FeatureFunction) -> Portion:
        text = encoder.text_encoder()
        if encoder.grid_size:
            raise CaptionError(
                "Text stands in for a photo's summary, but this model also reads a grid. Make the "
                "model with grid_size=0, or start from the preset everyday."
            )
        if encoder.trainable:
            raise CaptionError("Text cannot fine-tune the encoder. Leave one of the two out.")
        files = feature_cache.cached_stand_ins(self.shards, text, encoder.feature_shape)
        examples = functools.partial(self._examples, files, text, encoder.feature_shape)
        return Portion(files, list(map(len, self.shards)), self.scenes, examples, text.deviations)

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
