"""Splits for images that come without one."""

from __future__ import annotations

import logging

from keras_caption.data.manifest import SPLITS, Manifest
from keras_caption.data.readers.example import Example
from keras_caption.data.shards import digest, read_checked

logger = logging.getLogger(__name__)

_IMAGES_FOR_VALIDATION = 4


def divide(examples: list[Example]) -> dict[str, list[Example]]:
    """Keeps the given splits and divides the rest about 80/10/10 by a hash of the name."""
    splits: dict[str, list[Example]] = {name: [] for name in SPLITS}
    for example in examples:
        splits[example.split or _hashed_split(example)].append(example)
    if not any(example.split for example in examples):
        _fill_tiny_splits(splits)
    return splits


def announce_division(manifest: Manifest) -> None:
    """Says so if photos are held out of training by our choice and not by the user's."""
    if not manifest.divided or list(manifest.splits) == ["train"]:
        return
    logger.warning(
        "No split was given for %d of the %d photos, so they were divided automatically: %s. "
        'To train on every photo, use `train --all-photos`, or split="train" in Python.',
        manifest.divided,
        sum(split.images for split in manifest.splits.values()),
        ", ".join(f"{split.images} {name}" for name, split in manifest.splits.items()),
    )


def _position(example: Example) -> float:
    return int(digest(["split", example.name])[:8], 16) / 16**8


def _hashed_split(example: Example) -> str:
    position = _position(example)
    return "train" if position < 0.8 else "val" if position < 0.9 else "test"


def _fill_tiny_splits(splits: dict[str, list[Example]]) -> None:
    """Chance can leave a handful of photos with little to train on, or nothing to validate on."""
    while len(splits["train"]) < len(splits["val"]) + len(splits["test"]):
        larger = max(splits["test"], splits["val"], key=len)
        splits["train"].append(larger.pop(larger.index(min(larger, key=_position))))
    if not any(map(_is_usable, splits["train"])):
        _move_one(splits["test"], splits["val"], to=splits["train"])
    enough = sum(map(len, splits.values())) >= _IMAGES_FOR_VALIDATION
    if enough and not any(map(_is_usable, splits["val"])):
        kept = next(filter(_is_usable, sorted(splits["train"], key=_position)), None)
        _move_one(splits["test"], splits["train"], to=splits["val"], kept=kept)


def _move_one(*donors: list[Example], to: list[Example], kept: Example | None = None) -> None:
    for donor in donors:
        for example in sorted(donor, key=_position, reverse=True):
            if example is not kept and _is_usable(example):
                donor.remove(example)
                to.append(example)
                return


def _is_usable(example: Example) -> bool:
    return isinstance(read_checked(example), bytes)
