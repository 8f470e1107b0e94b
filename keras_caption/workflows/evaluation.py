"""Captioning a split and scoring the result, alone or against another model's."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from keras_caption.data.destination import input_files
from keras_caption.data.prepared import PreparedData, require_prepared
from keras_caption.decoding.generator import IMAGES_AT_ONCE, Explained
from keras_caption.decoding.settings import SearchSettings
from keras_caption.errors import CaptionError
from keras_caption.export.exported import Exported, open_export
from keras_caption.metrics.bootstrap import (
    FEWEST_IMAGES_FOR_A_FIRM_SCORE,
    FEWEST_IMAGES_TO_JUDGE_BY,
    interval,
)
from keras_caption.metrics.scorecard import Scorecard, compare
from keras_caption.models.captioning import Captioning
from keras_caption.models.config import load
from keras_caption.presets import model_path
from keras_caption.storage.files import PathLike
from keras_caption.storage.manifest import Entry
from keras_caption.storage.model_file import read_config
from keras_caption.text.caption import Caption
from keras_caption.training.devices import policy_for, precision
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
    model: Captioner | PathLike,
    data: PreparedData,
    split: str | None = None,
    *,
    ensemble: Captioner | Iterable[Captioner] = (),
    against: Captioner | PathLike | None = None,
    labels: tuple[str, str] = ("This model", "the other model"),
    words: Sequence[str] = (),
    synonyms: PathLike | Mapping[str, Iterable[str]] | None = None,
    meteor: bool = True,
    results: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Scores the model's own captions of some photos, on coco-caption's scale.

    Args:
        model: A model, or the path of an export.
        split: A split's name, or `"all"`. By default it is `test`, or else `val`, or else `train`;
            if the data named no splits, all the photos are scored that no model has seen.
        ensemble: More models, which write the captions together with `model`.
        against: Another model or export. Adds `against`, which holds its `scores` on the same
            photos, the `differences` from them with their intervals, and a `verdict` in words.
        labels: What the verdict, the warnings and the report call `model` and `against`.
        words: The words of one concept; adds `precision`, `recall` and `f_score` for it.
        synonyms: The things whose invention is counted: a file with one thing a line, or a
            mapping from each thing to the other words for it.
        meteor: False saves starting Java.
        results: Where to write the captions, as COCO results JSON.
        report: Where to write an HTML page of the photos, captions and scores.
        overwrite: Allows those two to replace a file that `evaluate` did not write.
        **settings: Search settings, as for `model.caption`. They apply to both models, and a
            `prompt` to each that takes one.
    """
    require_prepared(data)
    models = [_opened(each) for each in (model, against) if each is not None]
    if any(isinstance(each, Exported) for each in models) and (settings or ensemble):
        raise CaptionError(
            "An export's search is fixed, so it takes no search settings and no ensemble. Give the "
            "settings to `export`."
        )
    synonyms_file = None if isinstance(synonyms, Mapping) else synonyms
    check_files(
        results, report, itertools.chain([synonyms_file], input_files(data.folder)), overwrite
    )
    members = [*models, *map(_opened, ensemble if isinstance(ensemble, list | tuple) else ())]
    data, splits, title, reason = photos_to_score(data, split, list(map(_training_of, members)))
    count = sum(len(data.photos.entries(each)) for each in splits)
    logger.info("%s", f"Scoring {count} images: {title}. {reason}".strip())
    options: dict[str, Any] = {
        "words": words,
        "synonyms": read_synonyms(synonyms),
        "meteor": meteor,
    }
    own, *others = _settings_of_each(models, settings)
    first: dict[str, Any] = {"explain": report is not None and not others, "ensemble": ensemble}
    evaluations = [Evaluation.run(labels[0], models[0], data, splits, own, **first, **options)]
    scores = evaluations[0].scorecard.scores()
    if others:
        evaluations.append(Evaluation.run(labels[1], models[1], data, splits, others[0], **options))
        seen = len(evaluations[0].trained_on | evaluations[1].trained_on)
        scores["against"] = compare(
            evaluations[0].scorecard, evaluations[1].scorecard, labels, seen
        )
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


def load_for_scoring(model: PathLike | None, bfloat16: bool | None = None) -> Captioner:
    """In float32, or in bfloat16 if that is asked for or is the model's own precision."""
    with precision(policy_for(read_config(model_path(model))["architecture"], bfloat16)):
        return load(model)


def _opened(model: Any) -> Captioner | Exported:
    if hasattr(model, "caption"):
        return model
    if exported := isinstance(model, str | os.PathLike) and open_export(model):
        return exported
    raise CaptionError(f"{model!r} is neither a model nor an export. Open a model with load().")


def _training_of(model: Captioner | Exported) -> Training:
    if isinstance(model, Exported):
        return Training(None, model.training_images)
    images = (model.metadata.get("trained_on") or {}).get("images")
    return Training(model.config.training_record, images)


def _settings_of_each(models: Sequence[Any], settings: dict[str, Any]) -> list[dict[str, Any]]:
    """If no model takes the prompt, all get it, so that the first says why it cannot."""
    if not settings.get("prompt") or not any(each.vocabulary.takes_prompt for each in models):
        return [settings] * len(models)
    return [
        {**settings, **({} if each.vocabulary.takes_prompt else {"prompt": None})}
        for each in models
    ]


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
        model: Captioner | Exported,
        data: PreparedData,
        splits: Sequence[str],
        settings: Mapping[str, Any],
        *,
        explain: bool = False,
        ensemble: Captioner | Iterable[Captioner] = (),
        **scoring: Any,
    ) -> Evaluation:
        entries = [entry for split in splits for entry in data.photos.entries(split)]
        if isinstance(model, Exported):
            photos = itertools.chain.from_iterable(map(data.photos.images, splits))
            captions = [beam[0] for beam in model.search(photos)]
            written = _Written(captions, captions, [])
        else:
            written = _write(Captioning(model, ensemble), data, splits, settings, explain)
        texts, references = [each.text for each in written.scored], [e.captions for e in entries]
        record = _training_of(model).record
        scorecard = Scorecard(texts, references, trained_on=record, **scoring)
        digests = (digest for split in splits for digest in data.photos.digests(split))
        seen = record.has_digests(digests).nonzero()[0].tolist() if record else []
        return cls(name, entries, written.shown, written.explained, scorecard, set(seen))


class _Written(NamedTuple):
    scored: list[Caption]  # without the spelling of `sentence`, which must not move a score
    shown: list[Caption]
    explained: list[Explained]


def _write(
    captioning: Captioning,
    data: PreparedData,
    splits: Sequence[str],
    settings: Mapping[str, Any],
    explain: bool,
) -> _Written:
    generator, asked = captioning.generator, captioning.generator.settings(**settings)
    plain, written = replace(asked, sentence=False), _Written([], [], [])
    for features in (each for split in splits for each in captioning.features(data.photos, split)):
        if explain and generator.attends:
            explained = generator.explain(features, plain)
            written.explained.extend(explained)
            captions = [each.caption for each in explained]
        else:
            captions = [beam[0] for beam in generator.search(features, plain)]
        written.scored.extend(captions)
        if asked.sentence and generator.vocabulary.is_lower_case:
            captions = [beam[0] for beam in generator.search(features, asked)]
        written.shown.extend(captions)
    return written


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
