"""Teaches flickr8k-small a word that Flickr8k lacks, from ten photos of COCO.

python pipelines/preset_new_word.py COCO
"""

from __future__ import annotations

import argparse
import time

import keras_caption as kc
from keras_caption.metrics.concepts import mentions, word_scores
from keras_caption.workflows.evaluation import write_captions

WORD, PHOTOS = "sink", 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a folder in COCO's layout")
    data, preset = kc.prepare(parser.parse_args().source), kc.load("flickr8k-small")
    showing = [e.name for e in data.photos.entries("train") if mentions(" ".join(e.captions), WORD)]
    lesson = set(showing[:PHOTOS])
    start = time.perf_counter()
    model = preset.learn(data.where(lambda entry: entry.name in lesson), WORD)
    print(f"Learned in {time.perf_counter() - start:.0f} s, with any encoding of the photos.")
    rest = data.where(lambda entry: entry.name not in lesson)
    references = [entry.captions for split in data.splits for entry in rest.photos.entries(split)]
    before, after = (
        [
            text
            for split in data.splits
            for text in write_captions(each, rest, split, each.generator.settings())
        ]
        for each in (preset, model)
    )
    print(f"On the other {len(after)} photos: {word_scores(after, references, [WORD, WORD + 's'])}")
    for old, new in zip(before, after, strict=True):
        if old != new:
            print(f"{old} -> {new}")


if __name__ == "__main__":
    main()
