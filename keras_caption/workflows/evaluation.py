"""Captioning a split and scoring the result, alone or against another model's."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from keras_caption.data.destination import input_files
from keras_caption.data.prepared import PreparedData, require_prepared
from keras_caption.decoding.generator import IMAGES_AT_ONCE, Explained
from keras_caption.decoding.settings import SearchSettings
from keras_caption.errors import CaptionError
from keras_caption.metrics.bootstrap import (
    FEWEST_IMAGES_FOR_A_FIRM_SCORE,
    FEWEST_IMAGES_TO_JUDGE_BY,
    interval,
)
from keras_caption.metrics.scorecard import Scorecard, compare
from keras_caption.models.captioning import Captioning
from keras_caption.storage.files import PathLike
from keras_caption.storage.manifest import Entry
from keras_caption.text.caption import Caption
from keras_caption.workflows.evaluation_files import (
    check_files,
    read_synonyms,
    write_page,
    write_results,
)
from keras_caption.workflows.unseen_photos import Training, photos_to_score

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
        split: A split's name, or `"all"`. By default it is `test`, or else `val`, or else `train`;
            if the data named no splits, all the photos are scored that no model has seen.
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
    check_files(
        results, report, itertools.chain([synonyms_file], input_files(data.folder)), overwrite
    )
    others = [] if against is None else [against]
    members = [model, *others, *(ensemble if isinstance(ensemble, list | tuple) else ())]
    data, splits, title, reason = photos_to_score(data, split, list(map(_training_of, members)))
    count = sum(len(data.photos.entries(each)) for each in splits)
    logger.info("%s", f"Scoring {count} images: {title}. {reason}".strip())
    options: dict[str, Any] = {
        "words": words,
        "synonyms": read_synonyms(synonyms),
        "meteor": meteor,
    }
    explain = report is not None and against is None
    evaluations = [
        Evaluation.run(
            names[0], model, data, splits, settings, explain=explain, ensemble=ensemble, **options
        )
    ]
    scores = evaluations[0].scorecard.scores()
    if against is not None:
        evaluations.append(Evaluation.run(names[1], against, data, splits, settings, **options))
        seen = len(evaluations[0].trained_on | evaluations[1].trained_on)
        scores["against"] = compare(evaluations[0].scorecard, evaluations[1].scorecard, names, seen)
    warnings = warnings_about(evaluations)
    for warning in warnings:
        logger.warning("%s", warning)
    if results is not None:
        write_results(results, evaluations[0])
    if report is not None:
        photos = itertools.chain.from_iterable(map(data.photos.images, splits))
        title = f"{data.photos.manifest.source_name}, {title}"
        write_page(report, title, scores, warnings, evaluations, photos)
    return scores


def _training_of(model: Captioner) -> Training:
    return Training(
        model.config.training_record, model.metadata.get("trained_on", {}).get("images")
    )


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


@dataclass(frozen=True)
class Evaluation:
    """One model's captions of some prepared photos, and their scores."""

    name: str
    entries: list[Entry]
    captions: list[Caption]
    explained: list[Explained]  # empty unless asked for of a model that attends
    scorecard: Scorecard
    trained_on: set[int]  # the positions of the photos that the model trained on

    @classmethod
    def run(
        cls,
        name: str,
        model: Captioner,
        data: PreparedData,
        splits: Sequence[str],
        settings: Mapping[str, Any],
        *,
        explain: bool = False,
        ensemble: Captioner | Iterable[Captioner] = (),
        **scoring: Any,
    ) -> Evaluation:
        captioning, record = Captioning(model, ensemble), model.config.training_record
        generator, asked = captioning.generator, captioning.generator.settings(**settings)
        search = replace(asked, sentence=False)  # The spelling must not move a score.
        entries = [entry for split in splits for entry in data.photos.entries(split)]
        explained: list[Explained] = []
        captions: list[Caption] = []
        sentences: list[Caption] = []
        for features in (
            each for split in splits for each in captioning.features(data.photos, split)
        ):
            if explain and generator.attends:
                explained += generator.explain(features, search)
                captions = [each.caption for each in explained]
            else:
                captions += [found[0] for found in generator.search(features, search)]
            if asked.sentence:
                sentences += [found[0] for found in generator.search(features, asked)]
        texts, references = [each.text for each in captions], [each.captions for each in entries]
        scorecard = Scorecard(texts, references, trained_on=record, **scoring)
        photos = (digest for split in splits for digest in data.photos.digests(split))
        seen = record.has_digests(photos).nonzero()[0].tolist() if record else []
        return cls(name, entries, sentences or captions, explained, scorecard, set(seen))


def warnings_about(evaluations: Sequence[Evaluation]) -> list[str]:
    """Why the scores of these evaluations, all on the same photos, may mislead."""
    images, warnings = len(evaluations[0].entries), []
    if images < FEWEST_IMAGES_TO_JUDGE_BY:
        warnings.append(
            f"Too few photos to judge by: {images}, where it takes at least "
            f"{FEWEST_IMAGES_TO_JUDGE_BY}. Read the captions instead of the scores."
        )
    elif images < FEWEST_IMAGES_FOR_A_FIRM_SCORE:
        low, high = interval(evaluations[0].scorecard.tallies["cider"])
        warnings.append(
            f"{images} photos are too few for a firm score: CIDEr could be anywhere from "
            f"{100 * low:.0f} to {100 * high:.0f}. Use {FEWEST_IMAGES_FOR_A_FIRM_SCORE} or more."
        )
    return warnings + [
        f"{each.name} trained on {len(each.trained_on)} of these {images} photos, so its scores "
        "are too high. Score photos that it has not seen."
        for each in evaluations
        if each.trained_on
    ]
