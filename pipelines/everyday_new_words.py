"""Measures `learn` on a preset: from 96 names alone, and from ten photos of a concept.

python pipelines/everyday_new_words.py UNKNOWN_THINGS ORDINARY FLICKR8K

UNKNOWN_THINGS holds one photo of each thing, named after it. ORDINARY is captioned photos of other
things. The preset knows the three concepts, so it learns their words anew, from Flickr8k's photos,
and is itself the fully trained model to compare with.
"""

from __future__ import annotations

import argparse
import collections
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from novel_concepts import ALL_WORDS, CONCEPTS, share_doubled

import keras_caption as kc
from keras_caption.data.prepared import PreparedData
from keras_caption.images.folders import find_images
from keras_caption.metrics.concepts import mentions, word_scores
from keras_caption.metrics.scores import score_captions
from keras_caption.workflows.evaluation import write_captions

PHOTOS, SENTENCES = 10, 12


class Ordinary:
    """The ordinary photos, and what the model wrote of them before it learned."""

    def __init__(self, data: PreparedData, split: str, model: kc.Captioner):
        self._data, self._split = data, split
        self.references = [entry.captions for entry in data.photos.entries(split)]
        self.before = self.captions(model)

    def captions(self, model: kc.Captioner) -> list[str]:
        return write_captions(model, self._data, self._split, model.generator.settings())


def from_names(model: kc.Captioner, things: Path, ordinary: Ordinary) -> None:
    photos = find_images(things)
    names, start = [photo.stem for photo in photos], time.process_time()
    model = model.learn(words=names)
    print(f"{len(names)} names took {time.process_time() - start:.0f} s of processor time.")
    captions = model.caption(photos)
    named = [
        mentions(text, [n, f"{n}s", f"{n}es"]) for text, n in zip(captions, names, strict=True)
    ]
    # A caption changes only by getting a name.
    changed = [a != b for a, b in zip(ordinary.captions(model), ordinary.before, strict=True)]
    print(f"Their photos with their name: {fmean(named):.1%}")
    print(f"Ordinary photos with any name: {fmean(changed):.1%} of {len(changed)}")
    _show([f"{name}: {text}" for name, text in zip(names, captions, strict=True)])


def from_photos(model: kc.Captioner, flickr8k: Path, ordinary: Ordinary) -> None:
    for words in CONCEPTS.values():
        lesson = _first_photos(flickr8k, words)
        text = " . ".join(caption for _, captions in lesson for caption in captions)
        data = kc.prepare(lesson, split="train")
        model = model.learn(data, [word for word in words if mentions(text, word)])
    after, references = ordinary.captions(model), ordinary.references
    shown = [i for i, texts in enumerate(references) if mentions(" . ".join(texts), ALL_WORDS)]
    for label, captions in (("Fully trained", ordinary.before), ("Learned anew", after)):
        scores = [word_scores(captions, references, w)["f_score"] for w in CONCEPTS.values()]
        theirs = [captions[i] for i in shown]
        cider = score_captions(theirs, [references[i] for i in shown], meteor=False)["cider"] or 0
        print(
            f"{label}: f-score {fmean(scores):.2f}. On the concepts' {len(shown)} photos, "
            f"CIDEr {100 * cider:.1f}, and {share_doubled(theirs):.1%} name one twice."
        )
    others = [i for i in range(len(after)) if i not in shown]
    changed = sum(after[i] != ordinary.before[i] for i in others)
    print(f"Captions of other photos that changed: {changed} of {len(others)}")
    _show([f"{ordinary.before[i]} -> {after[i]}" for i in shown])


def _first_photos(flickr8k: Path, words: list[str]) -> list[tuple[Path, list[str]]]:
    """Of the train split. Preparing all of Flickr8k would encode it all."""
    captions = collections.defaultdict(list)
    for line in (flickr8k / "Flickr8k.token.txt").read_text(encoding="utf-8").splitlines():
        key, _, caption = line.partition("\t")
        captions[key.partition("#")[0]].append(caption)
    train = (flickr8k / "Flickr_8k.trainImages.txt").read_text(encoding="utf-8").split()
    names = [name for name in train if mentions(" . ".join(captions[name]), words)][:PHOTOS]
    return [(flickr8k / "Flicker8k_Dataset" / name, captions[name]) for name in names]


def _show(lines: Sequence[str]) -> None:
    print(*lines[:: max(1, len(lines) // SENTENCES)], "", sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("unknown_things", "ordinary", "flickr8k"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", default="everyday")
    parser.add_argument("--split", default="val", help="of ORDINARY")
    arguments = parser.parse_args()
    model = kc.load(arguments.model)
    ordinary = Ordinary(kc.prepare(arguments.ordinary), arguments.split, model)
    from_names(model, arguments.unknown_things, ordinary)
    from_photos(model, arguments.flickr8k, ordinary)


if __name__ == "__main__":
    main()
