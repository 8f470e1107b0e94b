"""Captions from a Keras model, from its quantised TFLite form, and from a server."""

from __future__ import annotations

import functools
import logging
import os
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_caption.backend import require_tensorflow
from keras_caption.decoding.settings import SearchSettings
from keras_caption.encoders.registry import read_ahead
from keras_caption.errors import CaptionError
from keras_caption.images.photos import Photo, load_pixels, open_photo
from keras_caption.library.conversions import (
    ModelFile,
    QuantisedEncoder,
    QuantisedSearch,
    require_litert,
)
from keras_caption.library.names import file_state
from keras_caption.library.pipeline import Pace
from keras_caption.library.summaries import EncodeOnce, Seen, SummaryStore
from keras_caption.metadata.stamps import checksum
from keras_caption.presets import model_path, smolvlm
from keras_caption.storage.files import PathLike
from keras_caption.storage.model_file import is_calibrated, read_config
from keras_caption.text.caption import Caption

if TYPE_CHECKING:
    from keras_caption.encoders.encoder import Encoder
    from keras_caption.export.client import ServingClient
    from keras_caption.models import Captioner
    from keras_caption.visualization.attention import AttentionPicture

_PHOTOS_AT_ONCE = 8
_UNCALIBRATED = (
    "This model's confidence is uncalibrated: it puts captions in order, but is no probability."
)

logger = logging.getLogger(__name__)


class KerasProvider:
    """Calls a model's `search`, or its `sample`, with `settings`, which may name an `ensemble`.

    Args:
        bfloat16: Whether to load model files in it, where the machine has it. By default only
            SmolVLM is, which was trained in it.
    """

    def __init__(
        self,
        model: Captioner | PathLike | None,
        settings: Mapping[str, Any],
        num_captions: int = 1,
        sample: bool = False,
        bfloat16: bool | None = None,
    ):
        self._settings = dict(settings)
        more = self._settings.pop("ensemble", ())
        self._sources = [
            model_path(each) if each is None or isinstance(each, str | os.PathLike) else each
            for each in (model, *(more if isinstance(more, list | tuple) else [more]))
        ]
        self.model_files = [source for source in self._sources if isinstance(source, Path)]
        is_loaded = len(self.model_files) < len(self._sources)
        self.identity = uuid.uuid4().hex[:8] if is_loaded else _identity(self.model_files, settings)
        self._num_captions = num_captions
        self._sample, self._bfloat16 = sample, bfloat16

    def start(self, photos: Sequence[Path]) -> Pace:
        for config in map(read_config, () if "keras" in sys.modules else self.model_files):
            if not config["encoder_stored"]:
                read_ahead(config["arguments"]["encoder"])
        models = [self._load(each) if isinstance(each, Path) else each for each in self._sources]
        self.model, *self._settings["ensemble"] = models
        self._write([])  # It may refuse the settings, before anything is downloaded or encoded.
        if self.model.generator.stages.calibration and not self.model.is_calibrated():
            logger.warning(_UNCALIBRATED)
        self._once = _encode_once([model.encoder for model in models])
        # TensorFlow crashes if a library registers its kernels while another thread runs a graph.
        for model in models if self._once is None or not all(map(self._once.knows, photos)) else ():
            model.encoder.network()
        return Pace(_PHOTOS_AT_ONCE * (2 if self.model.architecture == smolvlm.ARCHITECTURE else 1))

    def read(self, photo: Path) -> Seen | Photo:
        return self._once.read(photo) if self._once else open_photo(photo)

    def caption(self, photos: list[Any]) -> list[list[Caption]]:
        from keras_caption.models.captioning import Encoded

        return self._write(Encoded(self._once.features(photos)) if self._once else photos)

    def attention_picture(self, photo: Path) -> AttentionPicture:
        """Of the best caption, so its beam is as wide as `caption`'s."""
        width = self.model.generator.settings(self._num_captions).beam_width
        return self.model.attention_picture(photo, **{"beam_width": width, **self._settings})

    def _load(self, path: Path) -> Captioner:
        require_tensorflow()
        from keras_caption.encoders import networks
        from keras_caption.models.config import load

        wanted = self._bfloat16
        if wanted is None:
            wanted = read_config(path)["architecture"] == smolvlm.ARCHITECTURE
        if not (wanted and networks.has_bfloat16()):
            return load(path)
        with networks.policy("mixed_bfloat16"):
            return load(path)

    def _write(self, photos: Any) -> list[list[Caption]]:
        write: Callable[..., Any] = self.model.sample if self._sample else self.model.search
        return write(photos, num_captions=self._num_captions, **self._settings)


class FastProvider:
    """Runs a model's quantised TFLite form."""

    def __init__(self, model: PathLike | None, settings: Mapping[str, Any], num_captions: int = 1):
        self._settings = dict(settings)
        width = SearchSettings(**{"beam_width": num_captions, **self._settings}).beam_width
        if width < num_captions:
            raise CaptionError(f"num_captions ({num_captions}) cannot exceed beam_width ({width}).")
        require_litert("--fast")
        self.model_files = [model_path(model)]
        self.identity = _identity(self.model_files, settings)
        self._sentence = self._settings.pop("sentence", None)
        self._num_captions = num_captions

    def start(self, photos: Sequence[Path]) -> Pace:
        model = ModelFile(*self.model_files)
        config = read_config(model.path)
        if self._sentence is None:
            self._sentence = config["search"].get("sentence", False)
        if config["calibration"] and not is_calibrated(config):
            logger.warning(_UNCALIBRATED)
        self._search = QuantisedSearch(model, self._settings, self._num_captions)
        self._encoder = QuantisedEncoder(model, self._search.encoder)
        return self._encoder.start(photos)

    def read(self, photo: Path) -> Seen:
        return self._encoder.once.read(photo)

    def caption(self, photos: list[Seen]) -> list[list[Caption]]:
        features = self._encoder.once.features(photos)
        return [self._search.beam(each, self._sentence) for each in features]


class ServerProvider:
    """Sends one photo at a time, as a bad photo fails its whole request."""

    model_files = ()

    def __init__(self, client: ServingClient, num_captions: int = 1):
        self._client = client
        self.identity = uuid.uuid4().hex[:8]  # Its model may have been replaced.
        self._num_captions = num_captions

    def start(self, photos: Sequence[Path]) -> Pace:
        return Pace()

    def read(self, photo: Path) -> Path:
        return photo  # The server decodes it.

    def caption(self, photos: list[Path]) -> list[list[Caption]]:
        return self._client.search(photos, num_captions=self._num_captions)


def _identity(files: Sequence[Path], settings: Mapping[str, Any]) -> str:
    search = sorted((name, value) for name, value in settings.items() if name != "ensemble")
    return checksum(repr(([(file.name, file_state(file)) for file in files], search)))


def _encode_once(encoders: Sequence[Encoder]) -> EncodeOnce | None:
    """None for an ensemble of different encoders, and for bfloat16, which is not exact."""
    first = encoders[0]
    kinds = {(each.fingerprint(), each.feature_shape, each.in_bfloat16) for each in encoders}
    if len(kinds) > 1 or first.in_bfloat16:
        return None
    store = SummaryStore(first.fingerprint(), exact=True)
    decode = functools.partial(load_pixels, size=first.image_size, via=first.resized_via)
    return EncodeOnce(store, decode, first.encode, bool(first.grid_size))
