"""Scores as people read them: labelled, and times 100."""

from __future__ import annotations

from collections.abc import Mapping

_LABELS = {
    **{f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)},
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    **{f"bleu_{n}_no_penalty": f"BLEU-{n}, no brevity penalty" for n in range(1, 5)},
    "repeated_share": "Repeat a phrase, %",
    "unfinished_share": "Stop mid-phrase, %",
    "distinct_share": "Distinct captions, %",
    "precision": "Word precision",
    "recall": "Word recall",
    "f_score": "Word f-score",
}
_COUNT_LABELS = {
    "images": "Images",
    "predicted": "Images with the word in the caption",
    "actual": "Images with the word in a reference",
    "correct": "Images with the word in both",
}


def score_rows(scores: Mapping[str, float | None]) -> list[tuple[str, str]]:
    """A label and a figure for each score; unknown keys come last, under their own name."""
    known = _LABELS | _COUNT_LABELS
    keys = [key for key in known if key in scores] + [key for key in scores if key not in known]
    return [(known.get(key, key), _figure(key, scores[key])) for key in keys]


def format_scores(scores: Mapping[str, float | None]) -> str:
    """The table for a terminal, without a final line break."""
    rows = score_rows(scores)
    width = max((len(label) for label, _ in rows), default=0)
    return "\n".join(f"{label:<{width}}  {figure:>6}" for label, figure in rows)


def _figure(key: str, value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:.0f}" if key in _COUNT_LABELS else f"{100 * value:.1f}"
