"""One model's captions of some prepared photos, and how far their scores can be trusted."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from keras_caption.captions import Caption
from keras_caption.data.manifest import Entry
from keras_caption.decoding.generator import Explained
from keras_caption.metrics.intervals import interval
from keras_caption.metrics.limits import FEWEST_IMAGES_FOR_A_FIRM_SCORE, FEWEST_IMAGES_TO_JUDGE_BY
from keras_caption.metrics.review import Review
from keras_caption.models.captioning import Captioning

if TYPE_CHECKING:
    from keras_caption.data.prepared import PreparedData
    from keras_caption.models.captioner import Captioner


@dataclass(frozen=True)
class Trial:
    name: str
    entries: list[Entry]
    captions: list[Caption]
    explained: list[Explained]  # empty unless asked for of a model that attends
    review: Review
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
        **review_options: Any,
    ) -> Trial:
        captioning, record = Captioning(model, ensemble), model.blueprint.training_record
        generator, asked = captioning.generator, captioning.generator.settings(**settings)
        search = replace(asked, sentence=False)  # The spelling must not move a score.
        entries = [entry for split in splits for entry in data.photos.entries(split)]
        explained: list[Explained] = []
        captions: list[Caption] = []
        for features in (
            each for split in splits for each in captioning.features(data.photos, split)
        ):
            if explain and generator.attends:
                explained += generator.explain(features, search)
                captions = [each.caption for each in explained]
            else:
                captions += [found[0] for found in generator.search(features, search)]
        texts, references = [each.text for each in captions], [each.captions for each in entries]
        review = Review(texts, references, trained_on=record, **review_options)
        if asked.sentence:
            sentences = zip(generator.speller().respelled(texts), captions, strict=True)
            captions = [Caption(text, each.score, each.confidence) for text, each in sentences]
        photos = itertools.chain.from_iterable(map(data.photos.images, splits))
        seen = record.has_photos(photos).nonzero()[0].tolist() if record else []
        return cls(name, entries, captions, explained, review, set(seen))


def warnings_about(trials: Sequence[Trial]) -> list[str]:
    """Why the scores of these trials, all on the same photos, may mislead."""
    images, warnings = len(trials[0].entries), []
    if images < FEWEST_IMAGES_TO_JUDGE_BY:
        warnings.append(
            f"Too few photos to judge by: {images}, where it takes at least "
            f"{FEWEST_IMAGES_TO_JUDGE_BY}. Read the captions instead of the scores."
        )
    elif images < FEWEST_IMAGES_FOR_A_FIRM_SCORE:
        low, high = interval(trials[0].review.tallies["cider"])
        warnings.append(
            f"{images} photos are too few for a firm score: CIDEr could be anywhere from "
            f"{100 * low:.0f} to {100 * high:.0f}. Use {FEWEST_IMAGES_FOR_A_FIRM_SCORE} or more."
        )
    return warnings + [
        f"{trial.name} trained on {len(trial.trained_on)} of these {images} photos, so its scores "
        "are too high. Score photos that it has not seen."
        for trial in trials
        if trial.trained_on
    ]
