"""The files of `evaluate`: the synonyms that it reads, and the results and page that it writes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_caption.images.photos import open_photo
from keras_caption.metrics.bootstrap import FEWEST_IMAGES_TO_JUDGE_BY, interval
from keras_caption.metrics.hallucination import Synonyms
from keras_caption.readers.text import read_text
from keras_caption.storage.files import PathLike, write_text
from keras_caption.storage.outputs import Output, check_outputs, starts_with
from keras_caption.visualization.report import ReportItem, Scored, is_report, write_report

if TYPE_CHECKING:
    from keras_caption.workflows.evaluation import Evaluation


def check_files(
    results: PathLike | None,
    report: PathLike | None,
    inputs: Iterable[PathLike | None],
    overwrite: bool,
) -> None:
    wanted = ((results, "--results", _is_results), (report, "--report", is_report))
    outputs = [Output(path, option, ours) for path, option, ours in wanted if path is not None]
    check_outputs(outputs, inputs=inputs, overwrite=overwrite)


def read_synonyms(synonyms: PathLike | Mapping[str, Iterable[str]] | None) -> Synonyms | None:
    if synonyms is None:
        return None
    if isinstance(synonyms, Mapping):
        return Synonyms(synonyms)
    return Synonyms.from_text(read_text(Path(synonyms)))


def write_results(path: PathLike, evaluation: Evaluation) -> None:
    ids = (entry.image_id for entry in evaluation.entries)
    write_text(
        path, _results_text(zip(ids, (each.text for each in evaluation.captions), strict=True))
    )


def write_page(
    path: PathLike,
    title: str,
    scores: Mapping[str, Any],
    warnings: Sequence[str],
    evaluations: Sequence[Evaluation],
    photos: Iterable[bytes],
) -> None:
    """The report of one evaluation, or the comparison of two."""
    names, items = [evaluation.name for evaluation in evaluations], _items(photos, *evaluations)
    is_enough = len(evaluations[0].entries) >= FEWEST_IMAGES_TO_JUDGE_BY
    span = interval(evaluations[0].scorecard.tallies["cider"]) if is_enough else None
    write_report(
        path,
        title=title,
        scores=scores,
        items=items,
        warnings=warnings,
        names=names,
        cider_interval=span,
    )


def _items(
    photos: Iterable[bytes], evaluation: Evaluation, other: Evaluation | None = None
) -> Iterator[ReportItem]:
    for index, (entry, photo) in enumerate(zip(evaluation.entries, photos, strict=True)):
        explained = evaluation.explained[index] if evaluation.explained else None
        yield ReportItem(
            name=entry.name,
            photo=open_photo(photo),
            references=entry.captions,
            words=explained.pieces if explained else (),
            attention=explained.attention if explained else None,
            against=_scored(other, index) if other else None,
            **vars(_scored(evaluation, index)),
        )


def _scored(evaluation: Evaluation, index: int) -> Scored:
    caption, scorecard = evaluation.captions[index], evaluation.scorecard
    score = float(scorecard.image_scores[index])
    return Scored(caption.text, score, caption.confidence, scorecard.invented[index])


def _results_text(captions: Iterable[tuple[int | str, str]]) -> str:
    rows = [{"image_id": image_id, "caption": caption} for image_id, caption in captions]
    return json.dumps(rows, ensure_ascii=False, indent=1) + "\n"


def _is_results(path: Path) -> bool:
    """Another system's results have the same fields, so ours are known by their exact layout."""
    if not starts_with(b'[\n {\n  "image_id": ', b'[\r\n {\r\n  "image_id": ')(path):
        return False
    text = path.read_text(encoding="utf-8")
    return text == _results_text((row["image_id"], row["caption"]) for row in json.loads(text))
