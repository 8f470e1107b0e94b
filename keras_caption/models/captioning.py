"""From photos to captions, by one model or by an ensemble."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from keras_caption.data.prepared import PhotoSet
from keras_caption.decoding.ensemble import Ensemble, side_by_side
from keras_caption.decoding.generator import IMAGES_AT_ONCE, Explained, Generator
from keras_caption.decoding.settings import MAX_BEAM_WIDTH, SamplingSettings, check_whole_number
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.images.photos import is_one_photo, open_photo
from keras_caption.images.pixels import square_pixels
from keras_caption.text.caption import Caption

_PHOTOS_AT_ONCE = 16


class Member(Protocol):
    encoder: Encoder
    generator: Generator


class Encoded(NamedTuple):
    """In place of photos: their packed features, from an encoder that all the models share."""

    features: np.ndarray


class Captioning:
    """Encodes photos for each model, and hands them to one generator.

    Settings that are not given are the first model's.
    """

    def __init__(self, model: Member, ensemble: Member | Iterable[Member] | None = ()):
        members = [model, *_as_models(ensemble)]
        self._encoders = [member.encoder for member in members]
        self.generator = model.generator
        if len(members) > 1:
            self.generator = _ensemble_of(tuple(member.generator for member in members))
            self.generator.defaults = model.generator.defaults

    def search(
        self, photos: Any, num_captions: int | None, include: str | Sequence[str], **settings: Any
    ) -> list[list[Caption]]:
        resolved = self.generator.settings(num_captions, **settings)
        phrases = self.generator.phrases(include)
        self.generator.steering(resolved, phrases)  # It may refuse, before any photo is encoded.
        return [
            captions[:num_captions]
            for features in self.encode(photos)
            for captions in self.generator.search(features, resolved, phrases)
        ]

    def sample(
        self, photos: Any, count: int, sampling: SamplingSettings, seed: int | None, **settings: Any
    ) -> list[list[Caption]]:
        check_whole_number("num_captions", count, 1, MAX_BEAM_WIDTH)
        resolved, drawn = self.generator.settings(**settings), []
        for features in itertools.chain.from_iterable(self.encode(photos)):
            own_seed = int.from_bytes(os.urandom(4)) if seed is None else seed
            drawn += self.generator.sample(features[None], resolved, sampling, count, own_seed)
        return drawn

    def explain(self, photo: Any, include: str | Sequence[str], **settings: Any) -> Explained:
        self.generator.require_attention()
        resolved, phrases = self.generator.settings(**settings), self.generator.phrases(include)
        return self.generator.explain(next(self.encode(photo)), resolved, phrases)[0]

    def encode(self, photos: Any) -> Iterator[np.ndarray]:
        """Batches for the generator. Each photo is read once, and each backbone runs once."""
        if isinstance(photos, Encoded):
            yield _joined([photos.features] * len(self._encoders))
            return
        sizes = {(encoder.image_size, encoder.resized_via) for encoder in self._encoders}
        scaled = ({size: square_pixels(image, *size) for size in sizes} for image in opened(photos))
        while batch := list(itertools.islice(scaled, _PHOTOS_AT_ONCE)):
            encoded: dict[Any, np.ndarray] = {}
            keys = [(id(each.network()), each.feature_shape) for each in self._encoders]
            for key, encoder in zip(keys, self._encoders, strict=True):
                if key not in encoded:
                    size = encoder.image_size, encoder.resized_via
                    encoded[key] = encoder.encode(np.stack([photo[size] for photo in batch]))
            yield _joined([encoded[key] for key in keys])

    def features(self, photos: PhotoSet, split: str) -> Iterator[np.ndarray]:
        """As `encode`, for prepared photos, whose features are cached."""
        streams = [photos.features(split, encoder, IMAGES_AT_ONCE) for encoder in self._encoders]
        return map(_joined, zip(*streams, strict=True))


def opened(photos: Any) -> Iterator[Image.Image]:
    """A photo, or each of several. An error then says which one it is about."""
    if is_one_photo(photos) or not isinstance(photos, Iterable):
        yield open_photo(photos)
        return
    for index, photo in enumerate(photos):
        try:
            yield open_photo(photo)
        except CaptionError as error:
            error.args = (f"photos[{index}]: {error}",)
            raise


def _as_models(ensemble: Any) -> list[Any]:
    is_several = isinstance(ensemble, Iterable) and not isinstance(ensemble, str)
    models = list(ensemble) if is_several else [] if ensemble is None else [ensemble]
    for model in models:
        if not isinstance(getattr(model, "generator", None), Generator):
            raise CaptionError(
                f"ensemble must hold models, but has {model!r}. Open it with load()."
            )
    return models


# The latest is kept, so that the next call need not trace its search again.
_ensemble_of = functools.lru_cache(maxsize=1)(Ensemble)


def _joined(packed: Sequence[np.ndarray]) -> np.ndarray:
    return packed[0] if len(packed) == 1 else side_by_side(packed)
