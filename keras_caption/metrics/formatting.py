"""Scores as people read them: labelled, and times 100."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_LABELS = {
    **{f"bleu_{n}": f"BLEU-{n}" for n in range(1, 5)},
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    **{f"bleu_{n}_no_penalty": f"BLEU-{n}, no brevity penalty" for n in range(1, 5)},
    "invented_share": "Invent something, %",
    "invented_person_share": "Invent a person, %",
    "doubled_share": "Double a word, %",
    "restated_share": "Name a thing twice, %",
    "repeated_share": "Repeat a phrase, %",
    "unfinished_share": "Stop mid-phrase, %",
    "copied_share": "Copied from training, %",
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


def score_rows(scores: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A label and a figure for each score; unknown keys come last, under their own name."""
    return [(_label(key), _figure(key, scores[key])) for key in _ordered(scores)]


def comparison_rows(scores: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """Each score's label, both figures, the difference, its interval, and whether it is clear."""
    against, rows = scores["against"], []
    for key in _ordered(scores):
        change = ["", "", ""]
        if found := against["differences"].get(key):
            change[0] = f"{100 * found['difference']:+.1f}"
            if found["interval"]:
                change[1] = " to ".join(f"{100 * end:+.1f}" for end in found["interval"])
                change[2] = "clear" if found["clear"] else "not clear"
        figures = (_figure(key, each[key]) for each in (scores, against["scores"]))
        rows.append((_label(key), *figures, *change))
    return rows


def invented_words(scores: Mapping[str, Any]) -> str:
    """Such as "man (12), table (3)"; empty if there are none."""
    counts = scores.get("invented_words", {})
    return ", ".join(f"{word} ({count})" for word, count in counts.items())


def format_scores(scores: Mapping[str, Any]) -> str:
    """The table for a terminal, without a final line break."""
    against = scores.get("against")
    heading = ("", "Model", "Against", "Difference", "95% interval", "")
    lines = _aligned([heading, *comparison_rows(scores)] if against else score_rows(scores))
    notes = []
    if words := invented_words(scores):
        notes.append(f"Most often invented: {words}")
    if against:
        if words := invented_words(against["scores"]):
            notes.append(f"By the other model: {words}")
        notes.append(against["verdict"])
    return "\n\n".join(["\n".join(lines), *notes])


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(6, *map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


def _ordered(scores: Mapping[str, Any]) -> list[str]:
    known = _LABELS | _COUNT_LABELS
    others = [key for key in scores if key not in known and not isinstance(scores[key], Mapping)]
    return [key for key in known if key in scores] + others


def _label(key: str) -> str:
    return _LABELS.get(key) or _COUNT_LABELS.get(key, key)


def _figure(key: str, value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:.0f}" if key in _COUNT_LABELS else f"{100 * value:.1f}"
