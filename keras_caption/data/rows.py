"""How a split's captions are laid out in batches, worked out before any image is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MAX_LANES = 5
_MAX_BUCKETS = 8
_LARGEST_PADDED_BATCH = 64  # Short batches are padded, and the padding takes memory too.
_BATCHES_PER_BUCKET = 8  # With fewer, the same images would meet in every epoch.


@dataclass(frozen=True)
class Rows:
    """A row is an image with up to `MAX_LANES` of its captions. More captions take more rows."""

    image: np.ndarray  # [rows]
    captions: np.ndarray  # [rows, lanes], indices into the split's captions; -1 is an empty lane
    bucket: np.ndarray  # [rows]
    bucket_lengths: np.ndarray  # [buckets], the longest caption in each, in words
    batch_size: int

    @property
    def steps(self) -> int:
        return int(np.ceil(np.bincount(self.bucket) / self.batch_size).sum())


def plan_rows(captions_per_image: Sequence[int], lengths: np.ndarray, batch_size: int) -> Rows:
    lanes = min(MAX_LANES, max(captions_per_image))
    images, rows = [], []
    first = 0
    for image, count in enumerate(captions_per_image):
        for start in range(first, first + count, lanes):
            images.append(image)
            rows.append([i if i < first + count else -1 for i in range(start, start + lanes)])
        first += count
    if batch_size > max(len(rows), _LARGEST_PADDED_BATCH):
        batch_size = len(rows)
    captions = np.array(rows, np.int32)
    longest = np.append(lengths, 0)[captions].max(axis=1)
    buckets = np.clip(len(rows) // (batch_size * _BATCHES_PER_BUCKET), 1, _MAX_BUCKETS)
    shares = np.arange(1, buckets + 1) / buckets
    bucket_lengths = np.unique(np.quantile(longest, shares, method="higher"))
    bucket = np.searchsorted(bucket_lengths, longest)
    return Rows(np.array(images), captions, bucket, bucket_lengths, batch_size)


def default_batch_size(images: int) -> int:
    """32 images, or fewer where that would leave a small data set too few steps to learn in."""
    return 32 if images >= 2_000 else 16 if images >= 800 else 8 if images >= 100 else 4
