"""Fits the rule that chooses between a sentence and a name, and measures it on other pictures.

python pipelines/general_rule.py EVERYDAY FLICKR8K THINGS KINDS WORDNET --out naming_rule.json

EVERYDAY is the folder that everyday_data.py writes. THINGS holds photos of ImageNet's validation
set, each named after its synset, as n01440764.jpg. KINDS holds charts, documents, drawings,
paintings and screenshots, named as chart-0.jpg. WORDNET is the folder of WordNet 3.0's database.

It fits on the everyday val split, a tenth of Flickr8k's training photos, and every second of the
things and kinds. To use the result, copy it over keras_caption/decoding/naming_rule.json.
"""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from confidence import calibration_error
from everyday import scored
from wordnet import WordNet

import keras_caption as kc
from keras_caption.data.prepared import PreparedData
from keras_caption.decoding import naming_rule
from keras_caption.decoding.naming_rule import Signals
from keras_caption.decoding.stage import Candidates
from keras_caption.images.folders import find_images
from keras_caption.metrics.cider import Cider
from keras_caption.metrics.tokenizer import tokenize_aligned
from keras_caption.models.captioning import Captioning
from keras_caption.storage.files import write_text
from keras_caption.training.calibrating import RIGHT_CIDER, logistic_regression

SIGNALS = {
    "scene": "evidence nearness person portrait page drawn",
    "sentence_for_scene": "fluency nearness person noun_evidence lag is_made_exact",
    "name_for_scene": "evidence nearness person chance breadth length",
    "sentence_for_thing": "page drawn chance lag",
    "name_for_thing": "evidence page says_medium chance breadth",
}
WORDS_FOR_KINDS = {
    "chart": "chart|graph|diagram|infographic|plot",
    "document": "document|receipt|invoice|form|text",
    "drawing": "drawing|cartoon",
    "painting": "painting|drawing",
    "screenshot": "screenshot|computer screen",
}
TOO_BROAD = 7  # WordNet's first levels, down to "animal" and "device"
EVERY = 10  # of Flickr8k's training photos
# How often the everyday photos, Flickr8k's, the things and the kinds count. CIDEr is far harder to
# reach on Flickr8k, and would else lower the confidence of every other scene.
WEIGHTS = (3, 1, 3, 3)


class Pictures(NamedTuple):
    packed: np.ndarray
    # Scores one picture's captions: by CIDEr, or as 1 for its broader word and 2 for its name.
    judge: Callable[[int, list[str]], Sequence[float]]
    are_scenes: bool

    def is_right(self, scores: np.ndarray) -> np.ndarray:
        return scores >= (RIGHT_CIDER if self.are_scenes else 1)


def scenes(packed: np.ndarray, references: Sequence[Sequence[str]]) -> Pictures:
    known = tokenize_aligned([""] * len(references), references)[1]
    cider = Cider(known)

    def judge(index: int, captions: list[str]) -> list[float]:
        return cider.score(tokenize_aligned(captions, [["-"]] * len(captions))[0], known[index])

    return Pictures(packed, judge, are_scenes=True)


def things(packed: np.ndarray, photos: Sequence[Path], wordnet: WordNet) -> Pictures:
    def words_of(senses: Sequence[str]) -> str:
        words = (word.lower() for sense in senses for word in wordnet.senses[sense].words)
        return "|".join(map(re.escape, words)) or "$^"

    def judge(index: int, captions: list[str]) -> list[int]:
        stem = photos[index].stem
        if not (names := WORDS_FOR_KINDS.get(stem.partition("-")[0])):
            names = words_of([stem[1:9]])
        lineage = wordnet.lineage(stem[1:9]) if stem[1:9].isdigit() else ()
        broader = words_of([each for each in lineage if len(wordnet.lineage(each)) > TOO_BROAD])
        patterns = [re.compile(rf"\b({words})(e?s)?\b") for words in (names, f"{names}|{broader}")]
        return [sum(bool(each.search(text)) for each in patterns) for text in captions]

    return Pictures(packed, judge, are_scenes=False)


def proposals_for(model: kc.Captioner, pictures: Pictures) -> dict[str, np.ndarray]:
    """A column for each signal and for the outcome, with a row for each caption proposed."""
    generator, naming = model.generator, model.generator.stages.naming()
    assert naming
    settings = generator.settings(names=False)

    @tf.function(autograph=False, reduce_retracing=True)
    def propose(packed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, Signals]:
        features = model.standardize(packed)
        beam = generator.search_graph(features, settings).searched
        sentences = Candidates(beam.tokens, beam)
        found = naming.propose(sentences, features, naming.recognize(features), settings)
        return found.tokens, found.is_possible, found.signals

    batches = map(propose, np.split(pictures.packed, range(100, len(pictures.packed), 100)))
    tokens, is_possible, signals = tf.nest.map_structure(lambda *x: np.concatenate(x), *batches)
    texts = ([model.vocabulary.decode(ids) for ids in own] for own in tokens)
    scores = np.array([pictures.judge(*each) for each in enumerate(texts)])
    columns = {
        **signals._asdict(),
        "is_right": pictures.is_right(scores),
        "is_scene": np.full(scores.shape, pictures.are_scenes),
        "is_first": np.broadcast_to(np.arange(scores.shape[1]) == 0, scores.shape),
    }
    return {name: values[is_possible] for name, values in columns.items()}


def weighted(tables: Sequence[dict[str, np.ndarray]]) -> list[dict[str, np.ndarray]]:
    return [table for table, weight in zip(tables, WEIGHTS, strict=True) for _ in range(weight)]


def fit_rule(tables: Sequence[dict[str, np.ndarray]]) -> dict[str, dict[str, float]]:
    table = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    is_scene, is_alone = table["is_scene"], table["is_alone"] > 0
    has_name = is_alone | (table["is_made_exact"] > 0)
    rows = {
        "scene": table["is_first"],
        "sentence_for_scene": is_scene & ~is_alone,
        "name_for_scene": is_scene & is_alone,
        "sentence_for_thing": ~is_scene & ~has_name,
        "name_for_thing": ~is_scene & has_name,
    }
    rule = {}
    for part, names in SIGNALS.items():
        values = np.column_stack([table[name][rows[part]] for name in names.split()])
        outcome = table["is_scene" if part == "scene" else "is_right"][rows[part]]
        mean, scale = values.mean(axis=0), values.std(axis=0) + 1e-6
        *slopes, bias = logistic_regression((values - mean) / scale, outcome)
        weights = np.append(slopes / scale, bias - slopes / scale @ mean).round(3)
        rule[part] = dict(zip([*names.split(), "bias"], weights.tolist(), strict=True))
    return rule


def report(name: str, model: kc.Captioner, pictures: Pictures) -> None:
    best = [beam[0] for beam in model.generator.search(pictures.packed, model.generator.defaults)]
    scores = np.array([pictures.judge(index, [each.text])[0] for index, each in enumerate(best)])
    right = pictures.is_right(scores)
    error = calibration_error(np.array([each.confidence for each in best]), right)
    figure = f"CIDEr {100 * scores.mean():.1f}"
    if not pictures.are_scenes:
        figure = f"named {np.mean(scores == 2):.1%}"
    print(f"{name}: {figure}, right {right.mean():.1%}, calibration error {error:.3f}")


def captioned(model: kc.Captioner, data: PreparedData, split: str) -> Pictures:
    packed = np.concatenate(list(data.photos.features(split, model.encoder, 1000)))
    return scenes(packed, [entry.captions for entry in data.photos.entries(split)])


def labelled(model: kc.Captioner, photos: Sequence[Path], wordnet: WordNet) -> Pictures:
    return things(np.concatenate(list(Captioning(model).encode(photos))), photos, wordnet)


def add_sources(parser: argparse.ArgumentParser) -> None:
    for name in ("everyday", "flickr8k", "things", "kinds", "wordnet"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)


def read_sources(
    model: kc.Captioner, arguments: argparse.Namespace
) -> tuple[list[Pictures], dict[str, Pictures]]:
    """The pictures to fit on, and by name those to measure on."""
    wordnet, flickr8k = WordNet(arguments.wordnet), kc.prepare(arguments.flickr8k)
    chosen = sorted(entry.name for entry in flickr8k.photos.entries("train"))[::EVERY]
    fitted = [
        captioned(model, scored(arguments.everyday, "val"), "val"),
        captioned(model, flickr8k.where(lambda entry: entry.name in chosen), "train"),
    ]
    held_out = {
        "Everyday test": captioned(model, scored(arguments.everyday, "test"), "test"),
        "Flickr8k dev": captioned(model, flickr8k, "val"),
    }
    for folder in (arguments.things, arguments.kinds):
        photos = sorted(find_images(folder))
        fitted.append(labelled(model, photos[::2], wordnet))
        held_out[folder.name] = labelled(model, photos[1::2], wordnet)
    return fitted, held_out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sources(parser)
    arguments, model = parser.parse_args(), kc.load("general")
    fitted, held_out = read_sources(model, arguments)
    rule = fit_rule(weighted([proposals_for(model, each) for each in fitted]))
    write_text(arguments.out, json.dumps(rule, indent=2) + "\n")
    naming_rule.fitted_rule().update(rule)
    for name, pictures in held_out.items():
        report(name, model, pictures)


if __name__ == "__main__":
    main()
