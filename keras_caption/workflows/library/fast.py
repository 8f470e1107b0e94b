"""Captions from a model's quantised TFLite form, which is made once and kept in the cache."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import logging
import queue
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_caption import __version__
from keras_caption.captions import Caption
from keras_caption.data.images import open_photo
from keras_caption.data.pixels import square_pixels
from keras_caption.decoding.settings import SearchSettings
from keras_caption.errors import CaptionError
from keras_caption.export import runtime
from keras_caption.files import PathLike, cache_folder, locked
from keras_caption.model_file import read_config
from keras_caption.presets import model_path
from keras_caption.workflows.library.pipeline import Pace, usable_cores

logger = logging.getLogger(__name__)

_MOST_INTERPRETERS = 16  # Each holds its own copy of the weights.


class FastProvider:
    """One interpreter for each core, which is quicker than one that has a thread for each."""

    def __init__(self, model: PathLike | None, settings: Mapping[str, Any], num_captions: int = 1):
        settings = dict(settings)
        if settings.pop("ensemble", None):
            raise CaptionError("The TFLite form holds one model. Leave out fast or ensemble.")
        width = SearchSettings(**{"beam_width": num_captions, **settings}).beam_width
        if width < num_captions:
            raise CaptionError(f"num_captions ({num_captions}) cannot exceed beam_width ({width}).")
        if importlib.util.find_spec("ai_edge_litert") is None:
            raise CaptionError("--fast needs the LiteRT runtime. Run: pip install ai-edge-litert")
        self._model_file = model_path(model)
        self.model_files = [self._model_file]
        self._sentence = settings.get("sentence")
        self._settings = {**settings, "sentence": True}  # That form gives the plain text too.
        self._num_captions = num_captions
        self._idle: queue.SimpleQueue[runtime.Captioner] = queue.SimpleQueue()

    def start(self, photo_count: int) -> Pace:
        if self._sentence is None:
            self._sentence = read_config(self._model_file)["search"].get("sentence", False)
        workers = min(usable_cores(), photo_count, _MOST_INTERPRETERS)
        self._threads = usable_cores() // workers
        self._bundle = cache_folder() / "fast" / self._cache_key() / "bundle"
        with locked(self._bundle.parent, wait=True):
            try:
                device = self._open()
            except (OSError, ValueError):  # It is not made yet, or something damaged it.
                self._convert()
                device = self._open()
        self._image_size = device.metadata["image_size"]
        self._idle.put(device)
        return Pace(workers=workers)

    def read(self, photo: Path) -> np.ndarray:
        return square_pixels(open_photo(photo, at_least=self._image_size), self._image_size)

    def caption(self, pixels: list[np.ndarray]) -> list[list[Caption]]:
        try:
            device = self._idle.get_nowait()
        except queue.Empty:
            device = self._open()
        captions = [self._captions(device, photo) for photo in pixels]
        self._idle.put(device)
        return captions

    def _captions(self, device: runtime.Captioner, pixels: np.ndarray) -> list[Caption]:
        found = device.outputs(device.encode(pixels))
        texts = device.texts(found) if self._sentence else map(device.text, found["tokens"])
        scores = found["scores"].tolist()
        confidences = (
            found["confidence"].tolist() if "confidence" in found else [None] * len(scores)
        )
        best, *others = map(Caption, texts, scores, confidences)
        return [best, *(caption for caption in others if caption.text)][: self._num_captions]

    def _open(self) -> runtime.Captioner:
        return runtime.Captioner(self._bundle, self._threads)

    def _cache_key(self) -> str:
        with self._model_file.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        made_with = [__version__, self._settings, self._num_captions]
        digest.update(json.dumps(made_with, sort_keys=True, default=str).encode())
        return digest.hexdigest()[:24]

    def _convert(self) -> None:
        logger.warning(
            "Making the fast form of %s. This takes a minute or so, and happens only once.",
            self._model_file.name,
        )
        from keras_caption.models.loading import load

        model = load(self._model_file)
        width = model.generator.settings(self._num_captions).beam_width
        shutil.rmtree(self._bundle, ignore_errors=True)
        settings = {"beam_width": width, **self._settings}
        settings["merge_tokens"] = model.encoder.can_merge_tokens
        model.export(self._bundle, format="tflite", quantize="dynamic", **settings)
