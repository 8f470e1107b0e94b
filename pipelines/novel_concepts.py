"""Holds three concepts out of Flickr8k, then teaches them from a few photos each.

python pipelines/novel_concepts.py FLICKR8K --out runs/novel

Every model and every result is kept in the folder, so the same command carries on.
"""

from __future__ import annotations

import argparse
import json
import random
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import keras_caption as kc
from keras_caption.data.prepared import PreparedData
from keras_caption.learning.lesson import Lesson
from keras_caption.metrics.concepts import mentions, plain_words, word_scores
from keras_caption.metrics.scores import score_captions
from keras_caption.models.teaching import taught
from keras_caption.storage.files import write_text
from keras_caption.storage.manifest import Entry
from keras_caption.text.splitting import count_words
from keras_caption.workflows.evaluation import write_captions

CONCEPTS = {
    "motorcycle": "motorcycle motorcycles motorbike motorbikes motorcyclist motorcyclists".split(),  # noqa: SIM905
    "surfing": ["surfer", "surfers", "surfboard", "surfing", "surfs"],
    "skateboard": ["skateboard", "skateboards", "skateboarder", "skateboarders", "skateboarding"],
}
ALL_WORDS = [word for words in CONCEPTS.values() for word in words]
ALL_PHOTOS = 1000  # more than any concept has
EPOCHS = 5
DRAWS, ABLATION_DRAWS = 3, 2

Method = dict[str, Any]

# name: (base model, the switches of `teach` or None for plain fine-tuning, numbers of photos)
VARIANTS: dict[str, tuple[str, Method | None, tuple[int, ...]]] = {
    "learn": ("base", {}, (1, 5, 10, 50, ALL_PHOTOS)),
    "no detector, as in the paper": ("base", {"detect": False}, (10, 50)),
    "no detector, no baseline fixation": (
        "base",
        {"detect": False, "fix_baseline": False},
        (10, 50),
    ),
    "no detector, no weight sharing": ("untied", {"detect": False}, (10, 50)),
    "plain fine-tuning": ("base", None, (10, 50)),
}


def shows(entry: Entry, words: list[str]) -> bool:
    return mentions(" . ".join(entry.captions), words)


def share_doubled(captions: list[str]) -> float:
    """Of captions that name a concept more than once, in any form."""
    counts = (
        [sum(w in words for w in plain_words(c)) for words in CONCEPTS.values()] for c in captions
    )
    return fmean(max(each) > 1 for each in counts)


def trained_model(data: PreparedData, path: Path, **options: Any) -> kc.Captioner:
    if not path.exists():
        vocabulary = kc.Vocabulary.from_captions(data.captions("train"), lowercase=True)
        model = kc.MultimodalRNN(vocabulary, **options)
        model.compile()
        callbacks = [kc.Checkpoint(path.with_suffix(""))]
        model.fit(data.dataset("train", model), epochs=EPOCHS, callbacks=callbacks, verbose=2)
        model.save(path, include_optimizer=False)
    return kc.load(path)


class Experiment:
    def __init__(self, data: PreparedData, folder: Path, split: str):
        self.data, self.folder, self.split = data, folder, split
        train = data.photos.entries("train")
        self.photos = {
            concept: [entry.name for entry in train if shows(entry, words)]
            for concept, words in CONCEPTS.items()
        }
        held_out = {name for names in self.photos.values() for name in names}
        self.without = data.where(lambda entry: entry.name not in held_out)
        self.held_out = data.where(lambda entry: entry.name in held_out)
        self._examples: dict[str, tuple[np.ndarray, tuple[str, ...]]] = {}

    def model(self, name: str) -> kc.Captioner:
        data = self.data if name == "full" else self.without
        return trained_model(data, self.folder / f"{name}.keras", tie_output=name != "untied")

    def draw(self, count: int, seed: int) -> dict[str, list[str]]:
        return {
            concept: random.Random(seed).sample(names, min(count, len(names)))
            for concept, names in self.photos.items()
        }

    def learned(
        self, model: kc.Captioner, method: Method, draw: dict[str, list[str]]
    ) -> kc.Captioner:
        """One concept after the other, as a user would add them."""
        if not self._examples:
            features = np.concatenate(
                list(self.held_out.photos.features("train", model.encoder, 256))
            )
            for entry, image in zip(self.held_out.photos.entries("train"), features, strict=True):
                self._examples[entry.name] = (image, entry.captions)
        for concept, names in draw.items():
            images, captions = zip(*(self._examples[name] for name in names), strict=True)
            used = count_words([text for texts in captions for text in texts])
            words = [word for word in CONCEPTS[concept] if used[word]]
            model = taught(model, Lesson(words, np.stack(images), captions, **method))
        return model

    def fine_tuned(self, model: kc.Captioner, draw: dict[str, list[str]]) -> kc.Captioner:
        chosen = {name for names in draw.values() for name in names}
        model = model.extended(kc.Vocabulary(ALL_WORDS))
        model.compile()
        dataset = self.data.where(lambda entry: entry.name in chosen).dataset("train", model)
        model.fit(dataset, epochs=EPOCHS, verbose=0)
        return model

    def captions(self, key: str, make: Callable[[], kc.Captioner]) -> list[str]:
        path = self.folder / self.split / f"{key}.json"
        if not path.exists():
            model = make()
            captions = write_captions(model, self.data, self.split, model.generator.settings())
            write_text(path, json.dumps(captions))
        return json.loads(path.read_text())

    def variant(self, name: str, count: int) -> list[list[str]]:
        """The split's captions after each draw."""
        base, method, _ = VARIANTS[name]

        def make(seed: int) -> kc.Captioner:
            model, draw = self.model(base), self.draw(count, seed)
            return (
                self.fine_tuned(model, draw)
                if method is None
                else self.learned(model, method, draw)
            )

        seeds = range(1 if count == ALL_PHOTOS else DRAWS if name == "learn" else ABLATION_DRAWS)
        return [self.captions(f"{name}-{count}-{s}", lambda s=s: make(s)) for s in seeds]  # type: ignore[misc]

    def scores(self, draws: list[list[str]], meteor: bool) -> dict[str, Any]:
        """F-scores are means over the draws; the other metrics pool the draws' captions."""
        entries = self.data.photos.entries(self.split)
        references = [entry.captions for entry in entries]
        f_scores = np.array(
            [
                [word_scores(captions, references, words)["f_score"] for words in CONCEPTS.values()]
                for captions in draws
            ]
        )
        row: dict[str, Any] = dict(zip(CONCEPTS, f_scores.mean(axis=0), strict=True))
        row.update(f_score=f_scores.mean(), spread=pstdev(f_scores.mean(axis=1)))
        for part, wanted in (("with", True), ("without", False)):
            chosen = [i for i, entry in enumerate(entries) if shows(entry, ALL_WORDS) == wanted]
            theirs = [references[i] for i in chosen]
            ours = [[captions[i] for i in chosen] for captions in draws]
            pooled = score_captions(sum(ours, []), theirs * len(draws), meteor=meteor)
            # CIDEr's word weights depend on the set's size, so it is not pooled.
            cider = fmean(score_captions(c, theirs, meteor=False)["cider"] or 0 for c in ours)
            if wanted:
                row["doubled"] = share_doubled(sum(ours, []))
            row[part] = {"bleu_4": pooled["bleu_4"], "meteor": pooled["meteor"], "cider": cider}
        return row


def table_row(name: str, count: int | None, row: dict[str, Any]) -> str:
    cells = [name, {None: "", ALL_PHOTOS: "all"}.get(count, str(count))]
    cells += [f"{row[concept]:.2f}" for concept in CONCEPTS]
    cells.append(f"{row['f_score']:.2f}" + (f" ± {row['spread']:.2f}" if row["spread"] else ""))
    for part in ("with", "without"):
        cells.append(
            " / ".join("n/a" if v is None else f"{100 * v:.1f}" for v in row[part].values())
        )
    cells.append(f"{row['doubled']:.0%}")
    return f"| {' | '.join(cells)} |"


def plot(rows: dict[tuple[str, int | None], dict[str, Any]], most: int, path: Path) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, (_, _, counts) in VARIANTS.items():
        means, spreads = ([rows[name, n][key] for n in counts] for key in ("f_score", "spread"))
        photos = [min(count, most) for count in counts]
        axes.errorbar(photos, means, spreads, marker="o", capsize=3, label=name)
    axes.axhline(
        rows["full", None]["f_score"], color="grey", ls="--", label="trained on everything"
    )
    axes.set(xscale="log", xlabel="Photos of each concept", ylabel="Mean f-score", ylim=(0, 1))
    axes.set_xticks([1, 5, 10, 50, most], ["1", "5", "10", "50", "all"])
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, ncols=2, loc="upper left")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="Flickr8k's folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split", default="test", help="tune on val")
    parser.add_argument("--no-meteor", dest="meteor", action="store_false")
    arguments = parser.parse_args()
    experiment = Experiment(kc.prepare(arguments.source), arguments.out, arguments.split)
    draws: dict[tuple[str, int | None], list[list[str]]] = {}
    for name in ("full", "base", "untied"):
        draws[name, None] = [experiment.captions(name, lambda name=name: experiment.model(name))]  # type: ignore[misc]
    for name, (_, _, counts) in VARIANTS.items():
        draws.update({(name, count): experiment.variant(name, count) for count in counts})
    rows = {}
    for key, captions in draws.items():
        rows[key] = experiment.scores(
            captions, arguments.meteor and key[1] in (None, 50)
        )  # Java is slow.
        print(table_row(*key, rows[key]), flush=True)
    plot(rows, max(map(len, experiment.photos.values())), arguments.out / "f_scores.png")


if __name__ == "__main__":
    main()
