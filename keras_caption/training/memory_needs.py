"""Refusing a model that this computer cannot train, before the system ends the process for it."""

from __future__ import annotations

import os

from keras_caption.errors import CaptionError

# In float32: the weight, its gradient, Adam's two moments, and a checkpoint's copy of three.
_BYTES_PER_WEIGHT = 4 * 7


def require_memory(weights: int) -> None:
    needed = weights * _BYTES_PER_WEIGHT
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > installed:
        raise CaptionError(
            f"Training {weights:,} weights needs about {needed / 1e9:.1f} GB of memory, and this "
            f"computer has {installed / 1e9:.1f} GB. Lower --units or --embedding-dim."
        )
