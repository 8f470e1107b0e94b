"""Captions from a Keras model, and from a server."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_caption.captions import Caption
from keras_caption.data.images import load_pixels
from keras_caption.files import PathLike
from keras_caption.presets import model_path
from keras_caption.workflows.library.pipeline import Pace

if TYPE_CHECKING:
    from keras_caption.export.client import ServingClient
    from keras_caption.models import Captioner
    from keras_caption.pictures.attention import AttentionPicture

_PHOTOS_AT_ONCE = 8


class KerasProvider:
    """Calls a model's `search`, or its `sample`, with `settings`."""

    def __init__(
        self,
        model: Captioner | PathLike | None,
        settings: Mapping[str, Any],
        num_captions: int = 1,
        sample: bool = False,
    ):
        self._source: Captioner | Path = (
            model_path(model) if model is None or isinstance(model, str | os.PathLike) else model
        )
        self._settings = settings
        self._num_captions = num_captions
        self._sample = sample

    @property
    def model_file(self) -> Path | None:
        return self._source if isinstance(self._source, Path) else None

    @functools.cached_property
    def model(self) -> Captioner:
        if not isinstance(self._source, Path):
            return self._source
        from keras_caption.models.loading import load

        return load(self._source)

    def start(self, photo_count: int) -> Pace:
        self._image_size = self.model.encoder.image_size
        return Pace(_PHOTOS_AT_ONCE)

    def read(self, photo: Path) -> np.ndarray:
        return load_pixels(photo, self._image_size)

    def caption(self, pixels: list[np.ndarray]) -> list[list[Caption]]:
        write: Callable[..., Any] = self.model.sample if self._sample else self.model.search
        return write(pixels, num_captions=self._num_captions, **self._settings)

    def attention_picture(self, photo: Path) -> AttentionPicture:
        """Of the best caption, so its beam is as wide as `caption`'s."""
        width = self.model.generator.settings(self._num_captions).beam_width
        return self.model.attention_picture(photo, **{"beam_width": width, **self._settings})


class ServerProvider:
    """Sends one photo at a time, as a bad photo fails its whole request."""

    model_file = None

    def __init__(self, client: ServingClient, num_captions: int = 1):
        self._client = client
        self._num_captions = num_captions

    def start(self, photo_count: int) -> Pace:
        return Pace()

    def read(self, photo: Path) -> Path:
        return photo  # The server decodes it.

    def caption(self, pixels: list[Path]) -> list[list[Caption]]:
        return self._client.search(pixels, num_captions=self._num_captions)
