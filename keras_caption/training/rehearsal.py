"""Keeping what a model knew while it is fine-tuned, by training on its own captions too."""

from __future__ import annotations

import numpy as np

from keras_caption.data.needs import Examples
from keras_caption.decoding.generator import Generator

# Chosen on Flickr8k's dev split and the everyday val split.
_PER_NEW_IMAGE = 4
_FEWEST = 512
_CAPTIONS = 3


class Rehearsal:
    """The summaries that a model remembers of its training photos, with its captions of them."""

    def __init__(self, generator: Generator):
        self._generator = generator
        self._directions = generator.decoders[0].detectors.remembered()

    @classmethod
    def of(cls, generator: Generator) -> Rehearsal | None:
        """A model that reads a grid remembers too little of a photo to caption it."""
        decoder = generator.decoders[0]
        possible = not decoder.sizes.locations and len(decoder.detectors.remembered())
        return cls(generator) if possible else None

    def __call__(self, new_images: int) -> Examples:
        remembered = len(self._directions)
        count = min(remembered, max(_FEWEST, _PER_NEW_IMAGE * new_images))
        # From all over the memory, which holds the latest run's photos before earlier ones.
        directions = self._directions[np.arange(count) * remembered // count]
        packed = self._generator.standardize.summaries_toward(directions)[:, np.newaxis]
        beams = self._generator.search(packed, self._generator.settings(_CAPTIONS))
        return Examples(packed, [tuple(text for text, _ in beam[:_CAPTIONS]) for beam in beams])
