"""What an export loses on the user's own photos."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_caption.data.prepared import PhotoSet, PreparedData
from keras_caption.data.sources import CaptionSource
from keras_caption.data.writing import resolve_data
from keras_caption.errors import CaptionError
from keras_caption.export.exported import Exported
from keras_caption.export.pipeline import Job
from keras_caption.images.photos import open_photo
from keras_caption.images.pixels import square_pixels
from keras_caption.metrics.cider import cider_scores
from keras_caption.metrics.tokenizer import tokenize

_MOST_PHOTOS = 100
_ENOUGH_PHOTOS = 20
_MOST_PIXELS = _MOST_PHOTOS * 224**2  # A model that reads larger pictures is checked on fewer.
_PHOTOS_AT_ONCE = 4
# Any rounding rewords some captions, for better or worse. So a loss must be both large and sure.
_LARGE_SHARE = 0.05
_STANDARD_ERRORS = 3


class Sample(NamedTuple):
    photos: list[bytes]
    captions: list[Sequence[str]]

    @classmethod
    def of(cls, data: PreparedData | CaptionSource, image_size: int) -> Sample:
        """The validation photos of prepared data. From a source, others make up the number."""
        count = int(np.clip(_MOST_PIXELS // image_size**2, _ENOUGH_PHOTOS, _MOST_PHOTOS))
        is_prepared = isinstance(data, PreparedData)
        stored = data.photos if isinstance(data, PreparedData) else PhotoSet(resolve_data(data))
        splits = [name for name in ("val", "test", "train") if name in stored.manifest.splits]
        pairs = (
            (photo, entry.captions)
            for split in (splits[:1] if is_prepared else splits)
            for photo, entry in zip(stored.images(split), stored.entries(split), strict=True)
            if entry.captions
        )
        chosen = list(itertools.islice(pairs, count))
        if not chosen:
            raise CaptionError("The export cannot be checked on data without captioned photos.")
        return cls([photo for photo, _ in chosen], [captions for _, captions in chosen])


class Comparison(NamedTuple):
    agreeing: int  # photos for which both write the same caption
    model_scores: np.ndarray  # each photo's CIDEr, times 100
    export_scores: np.ndarray

    def __str__(self) -> str:
        before, after = self.model_scores.mean(), self.export_scores.mean()
        change = f"{abs(before - after):.1f} {'lost' if before >= after else 'gained'}"
        return (
            f"{self.agreeing} of {len(self.model_scores)} captions agree with the model's, and "
            f"CIDEr goes from {before:.1f} to {after:.1f} ({change})"
        )

    @property
    def is_telling(self) -> bool:
        """Whether a broken export would have shown."""
        return len(self.model_scores) >= _ENOUGH_PHOTOS and bool(self.model_scores.any())

    @property
    def loses_much(self) -> bool:
        losses = self.model_scores - self.export_scores
        chance = _STANDARD_ERRORS * losses.std() / np.sqrt(len(losses))
        return bool(losses.mean() > max(_LARGE_SHARE * self.model_scores.mean(), chance))

    @classmethod
    def of(
        cls, model: Sequence[str], export: Sequence[str], references: Sequence[Sequence[str]]
    ) -> Comparison:
        words = [list(map(tokenize, captions)) for captions in references]
        scores = (cider_scores(list(map(tokenize, texts)), words) for texts in (model, export))
        agreeing = sum(ours == theirs for ours, theirs in zip(model, export, strict=True))
        return cls(agreeing, *(100 * np.array(each) for each in scores))


def compare(job: Job, export: Exported, sample: Sample) -> Comparison:
    """Raises if the export's captions are much worse than the Keras model's."""
    encoder, expected = job.model.encoder, []
    resizing = encoder.image_size, encoder.resized_via
    for start in range(0, len(sample.photos), _PHOTOS_AT_ONCE):
        photos = map(open_photo, sample.photos[start : start + _PHOTOS_AT_ONCE])
        pixels = np.stack([square_pixels(photo, *resizing) for photo in photos])
        expected += job.model.generator.search(encoder.encode(pixels), job.settings)
    texts = ([beam[0].text for beam in beams] for beams in (expected, export.search(sample.photos)))
    comparison = Comparison.of(next(texts), next(texts), sample.captions)
    if comparison.loses_much:
        raise CaptionError(
            f"The export was discarded because it loses too much on your photos: {comparison}. "
            "Export with --quantize float16 or none, and without --merge-tokens."
        )
    return comparison
