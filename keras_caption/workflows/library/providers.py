"""Captions from a Keras model, and from a server."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_caption.captions import Caption
from keras_caption.data.images import Photo, load_pixels, open_photo
from keras_caption.files import PathLike
from keras_caption.presets import model_path
from keras_caption.workflows.library.pipeline import Pace

if TYPE_CHECKING:
    from keras_caption.export.client import ServingClient
    from keras_caption.models import Captioner
    from keras_caption.pictures.attention import AttentionPicture

_PHOTOS_AT_ONCE = 8


class KerasProvider:
    """Calls a model's `search`, or its `sample`, with `settings`, which may name an `ensemble`."""

    def __init__(
        self,
        model: Captioner | PathLike | None,
        settings: Mapping[str, Any],
        num_captions: int = 1,
        sample: bool = False,
    ):
        self._settings = dict(settings)
        more = self._settings.pop("ensemble", ())
        self._sources = [
            model_path(each) if each is None or isinstance(each, str | os.PathLike) else each
            for each in (model, *(more if isinstance(more, list | tuple) else [more]))
        ]
        self.model_files = [source for source in self._sources if isinstance(source, Path)]
        self._num_captions = num_captions
        self._sample = sample

    def start(self, photo_count: int) -> Pace:
        from keras_caption.models.loading import load

        models = [load(each) if isinstance(each, Path) else each for each in self._sources]
        self.model, *self._settings["ensemble"] = models
        self._image_sizes = {model.encoder.image_size for model in models}
        return Pace(_PHOTOS_AT_ONCE)

    def read(self, photo: Path) -> Photo:
        size, *others = self._image_sizes
        return open_photo(photo) if others else load_pixels(photo, size)

    def caption(self, pixels: list[Photo]) -> list[list[Caption]]:
        write: Callable[..., Any] = self.model.sample if self._sample else self.model.search
        return write(pixels, num_captions=self._num_captions, **self._settings)

    def attention_picture(self, photo: Path) -> AttentionPicture:
        """Of the best caption, so its beam is as wide as `caption`'s."""
        width = self.model.generator.settings(self._num_captions).beam_width
        return self.model.attention_picture(photo, **{"beam_width": width, **self._settings})


class ServerProvider:
    """Sends one photo at a time, as a bad photo fails its whole request."""

    model_files = ()

    def __init__(self, client: ServingClient, num_captions: int = 1):
        self._client = client
        self._num_captions = num_captions

    def start(self, photo_count: int) -> Pace:
        return Pace()

    def read(self, photo: Path) -> Path:
        return photo  # The server decodes it.

    def caption(self, pixels: list[Path]) -> list[list[Caption]]:
        return self._client.search(pixels, num_captions=self._num_captions)
