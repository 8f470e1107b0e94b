"""Captioning a split and scoring the result."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from keras_caption.data.images import open_photo
from keras_caption.data.manifest import Entry
from keras_caption.data.prepared import PreparedData, require_prepared
from keras_caption.decoding.settings import SearchSettings
from keras_caption.files import PathLike, write_text
from keras_caption.metrics.fluency import fluency_shares
from keras_caption.metrics.scores import image_scores, score_captions
from keras_caption.metrics.words import word_scores

if TYPE_CHECKING:
    from keras_caption.models.captioner import Captioner
    from keras_caption.models.writer import Explained

_IMAGES_AT_ONCE = 128


def evaluate(
    model: Captioner,
    data: PreparedData,
    split: str | None = None,
    *,
    words: Sequence[str] = (),
    meteor: bool = True,
    results: PathLike | None = None,
    report: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Scores the model's own captions of a split, on coco-caption's scale.

    Args:
        split: By default `test`, or failing that `val`, or failing that `train`.
        words: The words of one concept; adds `precision`, `recall` and `f_score` for it.
        meteor: False saves starting Java.
        results: Where to write the captions, as COCO results JSON.
        report: Where to write an HTML page of the photos, captions and scores.
        **settings: Search settings, as for `model.caption`.
    """
    require_prepared(data)
    split = split or default_split(data)
    search, entries = model._settings(**settings), data._entries(split)
    references = [entry.captions for entry in entries]
    explained = None
    if report is not None and model.decoders[0].attends:
        batches = data._features(split, model._encoder, _IMAGES_AT_ONCE)
        explained = [each for batch in batches for each in model._writer.explain(batch, search)]
        captions = [each.caption.text for each in explained]
    else:
        captions = write_captions(model, data, split, search)
    if results is not None:
        rows = [
            {"image_id": entry.image_id, "caption": caption}
            for entry, caption in zip(entries, captions, strict=True)
        ]
        write_text(results, json.dumps(rows, ensure_ascii=False, indent=1) + "\n")
    scores = {
        **score_captions(captions, references, meteor=meteor),
        **fluency_shares(captions, references),
    }
    if words:
        concept = word_scores(captions, references, words)
        scores.update({name: concept[name] for name in ("precision", "recall", "f_score")})
    if report is not None:
        from keras_caption.pictures.report import write_report

        items = _report_items(data._photos(split), entries, captions, explained)
        title = f"{data._manifest.source_name}, {split} split"
        write_report(report, title=title, scores=scores, items=items)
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
    captions: list[str] = []
    for features in data._features(split, model._encoder, _IMAGES_AT_ONCE):
        captions += [found[0].text for found in model._writer.search(features, settings)]
        if limit is not None and len(captions) >= limit:
            break
    return captions[:limit]


def _report_items(
    photos: Iterable[bytes],
    entries: Sequence[Entry],
    captions: Sequence[str],
    explained: Sequence[Explained] | None,
) -> Iterator[Any]:
    from keras_caption.pictures.report import ReportItem

    scores = image_scores(captions, [entry.captions for entry in entries])
    looks = [each[1:] for each in explained] if explained else [((), None)] * len(entries)
    for entry, photo, caption, score, (pieces, maps) in zip(
        entries, photos, captions, scores, looks, strict=True
    ):
        yield ReportItem(
            entry.name, open_photo(photo), caption, entry.captions, score, pieces, maps
        )
