"""Fits the rule that chooses between a sentence and a name, and measures it on other pictures.

python pipelines/general_rule.py EVERYDAY FLICKR8K THINGS KINDS WORDNET ADE20K CALTECH --out OUT

EVERYDAY is the folder that everyday_data.py writes. THINGS holds photos of ImageNet's validation
set, each named after its synset, as n01440764.jpg. KINDS holds charts, documents, drawings,
paintings and screenshots, named as chart-0.jpg. WORDNET is the folder of WordNet 3.0's database.

ADE20K holds that set's validation photos, and CALTECH is Caltech-101's folder 101_ObjectCategories.

It fits on the everyday val split, a tenth of Flickr8k's training photos, and every second of the
things and kinds. The last two sets only help to tell scenes from things. To use the result, copy
the two files in OUT into keras_caption/decoding.
"""

from __future__ import annotations

import argparse
import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from confidence import calibration_error
from everyday import scored
from PIL import Image
from wordnet import WordNet

import keras_caption as kc
from keras_caption.data.prepared import PreparedData
from keras_caption.decoding import naming_rule, recognition
from keras_caption.decoding.stage import Candidates
from keras_caption.images.folders import find_images
from keras_caption.layers.pooling import unit
from keras_caption.metrics.cider import Cider
from keras_caption.metrics.tokenizer import tokenize_aligned
from keras_caption.models.captioning import Captioning
from keras_caption.storage.files import write_text
from keras_caption.training.calibrating import RIGHT_CIDER, logistic_regression

SIGNALS = {
    "scene": "evidence scenic person portrait page drawn",
    "sentence_for_scene": "fluency nearness person noun_evidence unseen lag is_made_exact",
    "name_for_scene": "nearness chance",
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
SCENES, OBJECTS = 100, 400  # of ADE20K and of Caltech-101
RESAVINGS = ((224, 60), (224, 90), (256, 75), (160, 85))  # sides and JPEG qualities
RIDGE, FOR_RESAVING = 2.0, 30.0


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


def resaved(photo: Path, side: int, quality: int) -> bytes:
    file, image = io.BytesIO(), Image.open(photo).convert("RGB")
    image.resize((side, side), Image.Resampling.BICUBIC).save(file, "JPEG", quality=quality)
    return file.getvalue()


def fit_scene_direction(
    model: kc.Captioner, fitted: Sequence[Pictures], ade20k: Path, caltech: Path
) -> tuple[np.ndarray, list[np.ndarray]]:
    """A ridge regression, and its leave-one-out scores for each set of `fitted`.

    Left to itself, it would tell the sets apart by their JPEG quality. So it is also held to give
    a photo the same score however that was saved.
    """
    more = [evenly(ade20k, SCENES), evenly(caltech, OBJECTS)]
    originals = [*more[0][::2], *more[1][::8]]
    copies = [encoded(model, [resaved(photo, *how) for photo in originals]) for how in RESAVINGS]
    versions = unit(np.stack([encoded(model, originals), *copies])[:, :, 0])
    changes = np.concatenate(versions - versions.mean(axis=0))

    sets = [each.packed for each in fitted] + [encoded(model, each) for each in more]
    sizes, units = list(map(len, sets)), unit(np.concatenate(sets)[:, 0].astype(np.float64))
    is_scene = np.repeat([*(each.are_scenes for each in fitted), True, False], sizes)
    targets = np.where(is_scene, 1, -1)
    weighed = units.T / (2 * np.where(is_scene, is_scene.mean(), 1 - is_scene.mean()))
    penalty = RIDGE * np.eye(units.shape[1]) + FOR_RESAVING * changes.T @ changes
    solved = np.linalg.solve(weighed @ units + penalty, weighed)
    direction, leverage = solved @ targets, np.sum(units * solved.T, axis=1)
    unseen = (units @ direction - leverage * targets) / (1 - leverage)
    return direction.astype(np.float32), np.split(unseen, np.cumsum(sizes))[: len(fitted)]


def proposals_for(
    model: kc.Captioner, pictures: Pictures, scenic: np.ndarray
) -> dict[str, np.ndarray]:
    """A column for each signal and for the outcome, with a row for each caption proposed."""
    generator, naming = model.generator, model.generator.stages.naming()
    assert naming
    settings = generator.settings(names=False)

    @tf.function(autograph=False, reduce_retracing=True)
    def propose(packed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, dict[str, tf.Tensor]]:
        features = model.standardize(packed)
        beam = generator.search_graph(features, settings).searched
        seen = naming.recognize(features)
        found = naming.propose(Candidates(beam.tokens, beam), features, seen, settings)
        return found.tokens, found.is_possible, seen.look._asdict() | found.signals._asdict()

    batches = map(propose, np.split(pictures.packed, range(100, len(pictures.packed), 100)))
    tokens, is_possible, signals = tf.nest.map_structure(lambda *x: np.concatenate(x), *batches)
    texts = ([model.vocabulary.decode(ids) for ids in own] for own in tokens)
    scores = np.array([pictures.judge(*each) for each in enumerate(texts)])
    signals["scenic"] = scenic[:, None]
    columns = {
        **{name: np.broadcast_to(each, scores.shape) for name, each in signals.items()},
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


def encoded(model: kc.Captioner, photos: Sequence[Path | bytes]) -> np.ndarray:
    return np.concatenate(list(Captioning(model).encode(photos)))


def evenly(folder: Path, count: int) -> list[Path]:
    photos = sorted(find_images(folder))
    return photos[:: len(photos) // count][:count]


def labelled(model: kc.Captioner, photos: Sequence[Path], wordnet: WordNet) -> Pictures:
    return things(encoded(model, photos), photos, wordnet)


def add_sources(parser: argparse.ArgumentParser) -> None:
    for name in ("everyday", "flickr8k", "things", "kinds", "wordnet"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)


def read_sources(
    model: kc.Captioner, arguments: argparse.Namespace
) -> tuple[list[Pictures], dict[str, Pictures]]:
    """The pictures to fit on, and by name those to measure on."""
    wordnet, flickr8k = WordNet(arguments.wordnet), kc.prepare(arguments.flickr8k)
    photos = zip(flickr8k.photos.entries("train"), flickr8k.photos.images("train"), strict=True)
    chosen = sorted((entry.name, image, entry.captions) for entry, image in photos)[::EVERY]
    _, images, references = zip(*chosen, strict=True)
    fitted = [
        captioned(model, scored(arguments.everyday, "val"), "val"),
        scenes(encoded(model, images), references),
    ]
    held_out = {
        "Everyday test": captioned(model, scored(arguments.everyday, "test"), "test"),
        "Flickr8k dev": captioned(model, flickr8k, "val"),
    }
    for folder in (arguments.things, arguments.kinds):
        paths = sorted(find_images(folder))
        fitted.append(labelled(model, paths[::2], wordnet))
        held_out[folder.name] = labelled(model, paths[1::2], wordnet)
    return fitted, held_out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sources(parser)
    for name in ("ade20k", "caltech"):
        parser.add_argument(name, type=Path)
    arguments, model = parser.parse_args(), kc.load("general")
    fitted, held_out = read_sources(model, arguments)
    direction, scenic = fit_scene_direction(model, fitted, arguments.ade20k, arguments.caltech)
    tables = [proposals_for(model, *each) for each in zip(fitted, scenic, strict=True)]
    rule = fit_rule(weighted(tables))
    write_text(arguments.out / "naming_rule.json", json.dumps(rule, indent=2) + "\n")
    np.save(arguments.out / "scene_direction.npy", direction)
    naming_rule.fitted_rule().update(rule)
    recognition.scene_direction()[:] = direction
    for name, pictures in held_out.items():
        report(name, model, pictures)


if __name__ == "__main__":
    main()
