"""From the everyday data to the preset `everyday`.

python pipelines/everyday.py EVERYDAY --out runs

EVERYDAY is the folder that everyday_data.py writes. This writes runs/everyday.keras, and the same
command carries on after an interruption.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from text_bridge import summaries

import keras_caption as kc
from keras_caption.data.prepared import PreparedData
from keras_caption.images.folders import find_images
from keras_caption.layers.memory import directions
from keras_caption.layers.pooling import group_means
from keras_caption.metrics.formatting import format_scores

# Chosen on the val split.
SEARCH = {"beam_width": 5, "length_penalty": 1.1, "no_repeat_ngram": 2, "no_repeat_words": True}
FINE_TUNING_DROPOUT = 0.3
REMEMBERED = 2048  # photos


def training_data(folder: Path, *sources: str) -> PreparedData:
    text = [folder / "text" / f"{source}.tsv" for source in sources]
    photos = folder / "photo_captions.tsv"
    return kc.prepare(photos, images=folder / "photos", split="train", text=text)


def scored(folder: Path, split: str) -> PreparedData:
    captions = folder / "scored" / "annotations" / f"captions_{split}.json"
    return kc.prepare(captions, images=folder / "scored" / split, split=split)


def first_phase(data: PreparedData, val: PreparedData, run: Path) -> kc.Captioner:
    """So few passes over so much text need no dropout."""
    vocabulary = kc.Vocabulary.from_captions(data.captions("train"), min_count=7, lowercase=True)
    model = kc.TransformerCaptioner(
        vocabulary, "siglip-base", grid_size=0, num_layers=3, units=384, dropout=0.0
    )
    model.compile(learning_rate=0.002)
    callbacks = [kc.CaptionScores(val, run / "model.keras"), kc.Checkpoint(run)]
    model.fit(data.dataset("train", model, 48), epochs=4, callbacks=callbacks, verbose=2)
    return model


def self_critical_phase(
    start: kc.Captioner, data: PreparedData, val: PreparedData, run: Path
) -> kc.Captioner:
    """Each epoch is a new random part of the data."""
    model = start.extended(start.vocabulary)
    model.compile(self_critical=True, learning_rate=0.00015)
    callbacks = [kc.CaptionScores(val, run / "model.keras"), kc.Checkpoint(run)]
    model.fit(data.dataset("train", model, 32).take(200), epochs=4, callbacks=callbacks, verbose=2)
    return model


def packaged(
    trained: kc.Captioner,
    data: PreparedData,
    val: PreparedData,
    usual_photos: Sequence[Path],
    search: Mapping[str, Any],
) -> kc.Captioner:
    """It remembers `usual_photos`, which are of all kinds, where the captioned ones may lean."""
    model = trained.extended(trained.vocabulary, dropout=FINE_TUNING_DROPOUT, rehearse=False)
    usual = summaries(usual_photos[:REMEMBERED], model.encoder)
    photos = directions(model.standardize(usual[:, None])).numpy()
    model.memory.store(group_means(photos), public=photos)
    model.set_search_defaults(**search)
    del model.metadata["started_from"]
    model.metadata["trained_on"] = {
        "name": "MS COCO and others: see the model card",
        "images": data.splits["train"],
        "captions": len(data.captions("train")),
    }
    model.calibrate(val)
    return model


def finish(model: kc.Captioner, folder: Path, path: Path) -> None:
    results = path.with_name(f"{path.stem}-test.json")
    scores = kc.evaluate(model, scored(folder, "test"), results=results)
    numbers = {name: value for name, value in scores.items() if isinstance(value, float)}
    model.metadata["scores"] = {"test": numbers}
    model.save(path)
    print(format_scores(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("everyday", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    folder, out = arguments.everyday, arguments.out
    data, val = training_data(folder, "coco", "nocaps"), scored(folder, "val")
    model = first_phase(data, val, out / "everyday-1")
    # The reward takes its style from the references, and nocaps's are longer.
    model = self_critical_phase(model, training_data(folder, "coco"), val, out / "everyday-2")
    model = packaged(model, data, val, find_images(folder / "uncaptioned"), SEARCH)
    finish(model, folder, out / "everyday.keras")


if __name__ == "__main__":
    main()
