"""Trains every published method on Flickr8k and prints the tables of docs/results.md.

python pipelines/methods.py FLICKR8K --out runs

Finished runs and results are kept in the folder, so the same command carries on.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from commands import keras_caption

import keras_caption as kc
from keras_caption.data.prepared import PreparedData
from keras_caption.metrics.scores import bootstrap_interval
from keras_caption.storage.files import write_text

_BLSTM = "--architecture blstm --epochs 5 --units 192 --embedding-dim 192"
RUNS = {
    "nic": "--architecture nic --epochs 6",
    "soft": "--epochs 8",
    "hard": "--architecture hard --epochs 8",
    "mrnn": "--architecture mrnn --epochs 5",
    "blstm": _BLSTM,
    "blstm-plain": f"{_BLSTM} --scheduled-sampling none",
}
COLUMNS = (
    "bleu_1",
    "bleu_2",
    "bleu_3",
    "bleu_4",
    "bleu_4_no_penalty",
    "meteor",
    "rouge_l",
    "cider",
)

# What the full BLSTM-S is compared with: (run, search settings).
CLAIMS: dict[str, tuple[str, dict[str, Any]]] = {
    "forward alone": ("blstm", {"direction": "forward"}),
    "backward alone": ("blstm", {"direction": "backward"}),
    "forward alone, greedy": ("blstm", {"direction": "forward", "beam_width": 1}),
    "backward alone, greedy": ("blstm", {"direction": "backward", "beam_width": 1}),
    "both, greedy": ("blstm", {"beam_width": 1}),
    "both, without scheduled sampling": ("blstm-plain", {}),
}


def scored(
    data: PreparedData, run: Path, meteor: bool, **settings: Any
) -> tuple[dict[str, float], list[str]]:
    """Test scores and captions, computed once."""
    stem = "-".join(["test", *map(str, settings.values())])
    scores, results = run / f"{stem}.scores.json", run / f"{stem}.json"
    if not scores.exists():
        figures = kc.evaluate(
            kc.load(run), data, "test", meteor=meteor, results=results, **settings
        )
        write_text(scores, json.dumps(figures))
    return json.loads(scores.read_text()), [
        row["caption"] for row in json.loads(results.read_text())
    ]


def cell(value: float | None, interval: tuple[float, float] | None = None, sign: str = "") -> str:
    if value is None:
        return "n/a"
    bounds = interval and " to ".join(f"{100 * bound:{sign}.1f}" for bound in interval)
    return f"{100 * value:{sign}.1f}" + (f" ({bounds})" if bounds else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="Flickr8k's folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    arguments = parser.parse_args()
    data, out = kc.prepare(arguments.source), arguments.out
    references = [entry.captions for entry in data.photos.entries("test")]
    for name in arguments.only:
        if not (out / name / "curves.png").exists():
            keras_caption(
                "train", data.folder, "--lowercase", "--out", out / name, *RUNS[name].split()
            )
        scores, captions = scored(data, out / name, meteor=True)
        intervals = bootstrap_interval(captions, references)
        cells = [cell(scores[key], intervals.get(key)) for key in COLUMNS]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if not {"blstm", "blstm-plain"} <= set(arguments.only):
        return
    full, full_captions = scored(data, out / "blstm", meteor=True)
    for claim, (name, settings) in CLAIMS.items():
        scores, captions = scored(data, out / name, meteor=False, **settings)
        gains = bootstrap_interval(full_captions, references, baseline=captions)
        cells = [cell(scores[key]) for key in gains]
        cells += [cell(full[key] - scores[key], gains[key], "+") for key in gains]
        print(f"| {claim} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
