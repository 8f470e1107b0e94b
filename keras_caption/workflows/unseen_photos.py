"""Which photos `evaluate` scores, so that none is left out needlessly and none flatters a model."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from keras_caption.data.prepared import PreparedData
from keras_caption.metrics.training_record import TrainingRecord

ALL = "all"


class Training(NamedTuple):
    """What is known of the data that a model trained on."""

    record: TrainingRecord | None
    images: int | None


class Selection(NamedTuple):
    data: PreparedData
    splits: list[str]
    title: str
    reason: str = ""  # why there are no more


def photos_to_score(data: PreparedData, split: str | None, models: Sequence[Training]) -> Selection:
    """Data that names its splits gives one of them. Other data gives all that no model has seen."""
    if split == ALL:
        return Selection(data, list(data.splits), "all photos")
    usual = split or next(each for each in ("test", "val", "train") if each in data.splits)
    one_split = Selection(data, [usual], f"the {usual} split")
    if split or data.photos.manifest.divided < sum(data.splits.values()):
        return one_split
    if any(_may_be_its_data(data, model) for model in models):
        return one_split._replace(
            reason="The others could be the photos that the model trained on. If they are not, "
            "add --split all."
        )
    unseen = {name: _unseen(data, name, models) for name in data.splits}
    if 2 * sum(unseen.get("train", ())) < data.splits.get("train", 0):
        unseen.pop("val", None)  # This is a run's own data, and these photos chose its best epoch.
    kept = {
        entry
        for name, flags in unseen.items()
        for entry in itertools.compress(data.photos.entries(name), flags)
    }
    if not kept:
        return one_split
    splits = [name for name, flags in unseen.items() if any(flags)]
    if len(kept) == sum(data.splits.values()):
        return Selection(data, splits, "all photos")
    reason = "The others were used in training."
    return Selection(data.where(kept.__contains__), splits, "photos not seen in training", reason)


def _unseen(data: PreparedData, split: str, models: Sequence[Training]) -> list[bool]:
    digests = data.photos.digests(split)
    seen = [model.record.has_digests(digests) for model in models if model.record]
    return [not any(each[index] for each in seen) for index in range(len(digests))]


def _may_be_its_data(data: PreparedData, model: Training) -> bool:
    """For what no record of photos settles: a model without one, or resized copies of them."""
    if not model.images:
        return False
    if model.record is None:
        return sum(data.splits.values()) >= model.images
    return (
        data.splits.get("train") == model.images
        and bool(model.record.has_captions(data.captions("train")).all())
        and not model.record.has_digests(data.photos.digests("train")).any()
    )
