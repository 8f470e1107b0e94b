"""Captioning a split and scoring the result, alone or against another model's."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from keras_caption.data.inputs import input_files
from keras_caption.data.prepared import PreparedData, require_prepared
from keras_caption.decoding.generator import IMAGES_AT_ONCE
from keras_caption.decoding.settings import SearchSettings
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike
from keras_caption.metrics.comparison import compare
from keras_caption.workflows.evaluation_files import (
    check_files,
    read_synonyms,
    write_page,
    write_results,
)
from keras_caption.workflows.trial import Trial, warnings_about

if TYPE_CHECKING:
    from keras_caption.models.captioner import Captioner

logger = logging.getLogger(__name__)


def evaluate(
    model: Captioner,
    data: PreparedData,
    split: str | None = None,
    *,
    ensemble: Captioner | Iterable[Captioner] = (),
    against: Captioner | None = None,
    names: tuple[str, str] = ("This model", "the other model"),
    words: Sequence[str] = (),
    synonyms: PathLike | Mapping[str, Iterable[str]] | None = None,
    meteor: bool = True,
    results: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Scores the model's own captions of a split, on coco-caption's scale.

    Args:
        split: By default `test`, or failing that `val`, or failing that `train`.
        ensemble: More models, which write the captions together with `model`.
        against: Another model, for the same photos. Adds `against`, which holds its `scores`,
            the `differences` from them with their intervals, and a `verdict` in words.
        names: What the verdict, the warnings and the report call `model` and `against`.
        words: The words of one concept; adds `precision`, `recall` and `f_score` for it.
        synonyms: The things whose invention is counted: a file with one thing a line, or a
            mapping from each thing to the other words for it.
        meteor: False saves starting Java.
        results: Where to write the captions, as COCO results JSON.
        report: Where to write an HTML page of the photos, captions and scores.
        overwrite: Allows those two to replace a file that `evaluate` did not write.
        **settings: Search settings, as for `model.caption`. They apply to both models.
    """
    require_prepared(data)
    if against is not None and not hasattr(against, "caption"):
        raise CaptionError(f"against must be a model, but is {against!r}. Open it with load().")
    synonyms_file = None if isinstance(synonyms, Mapping) else synonyms
    check_files(results, report, chain([synonyms_file], input_files(data.folder)), overwrite)
    split = split or default_split(data)
    options: dict[str, Any] = {
        "words": words,
        "synonyms": read_synonyms(synonyms),
        "meteor": meteor,
    }
    explain = report is not None and against is None
    trials = [
        Trial.run(
            names[0], model, data, [split], settings, explain=explain, ensemble=ensemble, **options
        )
    ]
    scores = trials[0].review.scores()
    if against is not None:
        trials.append(Trial.run(names[1], against, data, [split], settings, **options))
        seen = len(trials[0].trained_on | trials[1].trained_on)
        scores["against"] = compare(trials[0].review, trials[1].review, names, seen)
    warnings = warnings_about(trials)
    for warning in warnings:
        logger.warning("%s", warning)
    if results is not None:
        write_results(results, trials[0])
    if report is not None:
        title = f"{data.photos.manifest.source_name}, {split} split"
        write_page(report, title, scores, warnings, trials, data.photos.images(split))
    return scores


def default_split(data: PreparedData) -> str:
    return next(split for split in ("test", "val", "train") if split in data.splits)


def write_captions(
    model: Captioner,
    data: PreparedData,
    split: str,
    settings: SearchSettings,
    limit: int | None = None,
) -> list[str]:
    """The best caption of each image, in the split's order."""
    batches = data.photos.features(split, model.encoder, IMAGES_AT_ONCE)
    return model.generator.best_texts(batches, settings, limit)
