"""The plot that a run ends with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_SCORES = "Scores of written captions, times 100"
_PANELS = {
    "Cross-entropy per word": {"cross_entropy": "training", "val_cross_entropy": "validation"},
    _SCORES: {
        "reward": "training reward",
        "val_cider": "validation CIDEr",
        "val_bleu_4": "validation BLEU-4",
    },
}


def plot_curves(history: Sequence[Mapping[str, float]]) -> Figure:
    logged = history[0].keys()
    panels = {title: curves for title, curves in _PANELS.items() if logged & curves.keys()}
    figure = Figure(figsize=(5 * len(panels), 3.6), layout="constrained")
    epochs = [row["epoch"] for row in history]
    for axes, title in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        scale = 100 if title == _SCORES else 1
        for name, label in panels[title].items():
            if name in logged:
                axes.plot(epochs, [scale * row[name] for row in history], ".-", label=label)
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend()
    return figure
