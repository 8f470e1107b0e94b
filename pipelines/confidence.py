"""How well a model's confidence works: three figures, and the calibration plot.

python pipelines/confidence.py DATA --model everyday --plot docs/calibration.png

Measure on a split that the model was neither trained nor calibrated on.
"""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import keras_caption as kc
from keras_caption.images.blanks import blank_pictures
from keras_caption.images.photos import load_pixels
from keras_caption.training.calibrating import RIGHT_CIDER
from keras_caption.workflows.evaluation import Evaluation

BINS = 10
PHOTOS_BLURRED = 30
SEED = 1  # not the one that calibration uses


def binned(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`[3, bins]`: each equal-width bin's photos, mean confidence and share that are right."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    groups = [bins == index for index in np.unique(bins)]
    return np.array([(g.sum(), confidence[g].mean(), right[g].mean()) for g in groups]).T


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    photos, claimed, found = binned(confidence, right)
    return float(np.average(abs(claimed - found), weights=photos))


def gap_between_halves(confidence: np.ndarray, cider: np.ndarray) -> float:
    lower, upper = np.array_split(cider[np.argsort(confidence)], 2)
    return float(upper.mean() - lower.mean())


def share_below(blanks: np.ndarray, real: np.ndarray) -> float:
    """Of all pairs of a blank picture and a real photo, those in which the blank ranks lower."""
    return float(np.mean(blanks[:, None] < real))


def plot(confidence: np.ndarray, right: np.ndarray, title: str, path: Path) -> None:
    photos, claimed, found = binned(confidence, right)
    figure = Figure(figsize=(4.6, 5.2), layout="constrained")
    curve, counts = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    curve.plot([0, 1], [0, 1], "--", color="grey", label="perfect calibration")
    by_chance = 1.96 * np.sqrt(claimed * (1 - claimed) / photos)
    curve.vlines(
        claimed,
        claimed - by_chance,
        claimed + by_chance,
        color="lightgrey",
        linewidth=5,
        zorder=0,
        label="95% range by chance",
    )
    curve.plot(claimed, found, "o-", label="measured")
    curve.set(title=title, xlim=(0, 1), ylim=(-0.02, 1.02))
    curve.set_ylabel(f"Share of captions with CIDEr of {100 * RIGHT_CIDER:.0f} or more")
    curve.legend(loc="lower right")
    counts.hist(confidence, np.linspace(0, 1, BINS + 1), rwidth=0.9)
    counts.set(xlabel="Confidence", ylabel="Photos")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="photos with captions, or a prepared folder")
    parser.add_argument("--model")
    parser.add_argument("--split", default="test")
    parser.add_argument("--plot", type=Path, required=True)
    arguments = parser.parse_args()
    data, model, split = kc.prepare(arguments.data), kc.load(arguments.model), arguments.split
    if model.generator.stages.calibration is None:
        parser.error("the model has no confidence. Call model.calibrate(data) and save it.")
    trial = Evaluation.run("The model", model, data, [split], {})
    confidence = np.array([caption.confidence for caption in trial.captions])
    cider = trial.scorecard.image_scores
    right = cider >= RIGHT_CIDER
    some = itertools.islice(data.photos.images(split), PHOTOS_BLURRED)
    pictures = blank_pictures([load_pixels(each, model.encoder.image_size) for each in some], SEED)
    blanks = {
        kind: np.array([beam[0].confidence for beam in model.search(list(pixels))])
        for kind, pixels in pictures.items()
    }
    below = share_below(np.concatenate(list(blanks.values())), confidence)
    kinds = ", ".join(
        f"{kind} {share_below(each, confidence):.1%}" for kind, each in blanks.items()
    )
    gap = 100 * gap_between_halves(confidence, cider)
    print(f"{len(cider)} photos: mean confidence {confidence.mean():.3f}, right {right.mean():.3f}")
    print(f"| CIDEr of the more confident half, less that of the other half | {gap:.1f} |")
    print(f"| A blank picture ranks below a real photo | {below:.1%} ({kinds}) |")
    print(f"| Calibration error, in {BINS} bins | {calibration_error(confidence, right):.3f} |")
    plot(confidence, right, f"{len(cider)} photos of the {split} split", arguments.plot)


if __name__ == "__main__":
    main()
