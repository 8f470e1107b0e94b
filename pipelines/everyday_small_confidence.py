"""Calibrates `everyday-small` on scenes and on things alike, as the preset was.

python pipelines/everyday_small_confidence.py EVERYDAY FLICKR8K THINGS KINDS WORDNET --out FILE

The pictures are those of general_rule.py. Flickr8k's are only measured.
"""

from __future__ import annotations

import argparse
import dataclasses

import numpy as np
from general_rule import add_sources, read_sources, report

import keras_caption as kc
from keras_caption.training.calibrating import logistic_regression


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sources(parser)
    parser.add_argument("--model", default="everyday-small")
    arguments = parser.parse_args()
    model = kc.load(arguments.model)
    (everyday, _, *labelled), held_out = read_sources(model, arguments)
    signals, right = [], []
    for pictures in (everyday, *labelled):
        texts, measured = model.generator.best_with_signals(pictures.packed)
        scores = [pictures.judge(index, [text])[0] for index, text in enumerate(texts)]
        signals.append(measured)
        right.append(pictures.is_right(np.array(scores)))
    values = np.concatenate(signals)
    mean, scale = values.mean(axis=0), values.std(axis=0) + 1e-6
    *slopes, bias = logistic_regression((values - mean) / scale, np.concatenate(right))
    stages, weights = model.generator.stages, slopes / scale
    assert stages.calibration
    stages.calibration = dataclasses.replace(
        stages.calibration, weights=tuple(weights.tolist()), bias=float(bias - weights @ mean)
    )
    model.save(arguments.out)
    for name, pictures in held_out.items():
        report(name, model, pictures)


if __name__ == "__main__":
    main()
