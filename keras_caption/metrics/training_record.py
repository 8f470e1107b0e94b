"""Which captions and photos a model trained on, in a form that holds neither."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex

from keras_caption.errors import CaptionError
from keras_caption.metrics.bloom import BloomFilter, fingerprint

VERSION = 1

# One false photo would raise a warning, so photos get the most bits: about one error in a million.
# A false caption only moves a share, so large sets of captions get down to 10: under 1%.
_MOST_BITS_EACH, _FEWEST_BITS_EACH = 28, 10
_BITS_FOR_CAPTIONS = 1_000_000
# U+0307 is the dot that a Turkish capital İ leaves behind in lower case.
_NOT_WORDING = regex.compile(r"[^\p{L}\p{M}\p{N}]+|\u0307")


@dataclass(frozen=True)
class TrainingRecord:
    """A filter for each run that brought something new.

    Captions match whatever their case, spacing and punctuation; photos match byte for byte.
    """

    captions: tuple[BloomFilter, ...] = ()
    photos: tuple[BloomFilter, ...] = ()

    def adding(self, captions: Iterable[str] = (), photos: Iterable[bytes] = ()) -> TrainingRecord:
        """The record after training on these too. `photos` are the bytes of their files."""
        texts = _new(self.captions, map(_wording, captions))
        bits = min(
            max(_BITS_FOR_CAPTIONS // max(len(texts), 1), _FEWEST_BITS_EACH), _MOST_BITS_EACH
        )
        files = _new(self.photos, map(fingerprint, photos))
        return TrainingRecord(
            self.captions + ((BloomFilter.of(texts, bits),) if texts else ()),
            self.photos + ((BloomFilter.of(files, _MOST_BITS_EACH),) if files else ()),
        )

    def has_captions(self, captions: Iterable[str]) -> np.ndarray:
        return _in_any(self.captions, list(map(_wording, captions)))

    def has_photos(self, photos: Iterable[bytes]) -> np.ndarray:
        return _in_any(self.photos, list(map(fingerprint, photos)))

    def get_config(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "captions": [each.get_config() for each in self.captions],
            "photos": [each.get_config() for each in self.photos],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any] | None) -> TrainingRecord | None:
        if config is None:
            return None
        try:
            if config["version"] <= VERSION:
                parts = (config["captions"], config["photos"])
                return cls(*(tuple(map(BloomFilter.from_config, part)) for part in parts))
        except (KeyError, TypeError, ValueError):
            raise CaptionError(
                "The model's record of its training data is damaged. Copy the file again."
            ) from None
        raise CaptionError(
            f"The model's record of its training data has version {config['version']}, and this "
            f"keras-caption reads up to version {VERSION}. Upgrade keras-caption."
        )


def _wording(caption: str) -> bytes:
    # Through upper case, so that the Turkish dotless ı meets the I that it came from.
    folded = unicodedata.normalize("NFKC", caption).upper().casefold()
    return fingerprint(_NOT_WORDING.sub("", folded).encode())


def _in_any(filters: Sequence[BloomFilter], fingerprints: Sequence[bytes]) -> np.ndarray:
    found = np.zeros(len(fingerprints), bool)
    for each in filters:
        found |= each.has(fingerprints)
    return found


def _new(filters: Sequence[BloomFilter], fingerprints: Iterable[bytes]) -> list[bytes]:
    distinct = list(set(fingerprints))
    known = _in_any(filters, distinct)
    return [each for each, is_known in zip(distinct, known, strict=True) if not is_known]
