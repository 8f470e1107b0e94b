"""From the preset `everyday` and its data to the preset `everyday-small`.

python pipelines/everyday_small.py EVERYDAY --out runs [--more-photos FOLDER]

EVERYDAY is the folder that everyday_data.py writes. More photos need no captions; the preset had
the validation set of ADE20K, from https://ade20k.csail.mit.edu. This writes
runs/everyday-small.keras, and the same command carries on after an interruption.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from everyday import finish, packaged, scored

import keras_caption as kc
from keras_caption.data.prepared import PreparedData
from keras_caption.images.folders import find_images

ENCODER = "dinov2-small-summary"
SEARCH = {"beam_width": 3, "length_penalty": 1.1, "no_repeat_ngram": 2, "no_repeat_words": True}
# The uncaptioned photos are an even sample, where the others lean, so they count for more.
BEAMS_OF_UNCAPTIONED = 4
RIDGE = 0.01  # per photo
TRAINED_SHARE = 0.3  # Weights this far from the first toward the trained are the best on val.

Labels = Mapping[Path, list[str]]


def peoples_captions(folder: Path, more_photos: list[Path]) -> Labels:
    rows = (folder / "photo_captions.tsv").read_text(encoding="utf-8").splitlines()[1:]
    labels = {folder / "photos" / name: [text] for name, text in (r.split("\t") for r in rows)}
    for each in (folder / "uncaptioned", *more_photos):
        labels.update((photo, []) for photo in find_images(each))
    if len({photo.name for photo in labels}) < len(labels):
        raise SystemExit("Two of the photos have the same file name. Rename one.")
    return labels


def prepared(labels: Labels) -> PreparedData:
    """`prepare` skips a photo without a caption. Features are cached whatever the captions."""
    return kc.prepare(((photo, texts or ["-"]) for photo, texts in labels.items()), split="train")


def summaries_of(data: PreparedData, model: kc.Captioner) -> np.ndarray:
    return np.concatenate(list(data.photos.features("train", model.encoder, 1024)))


def with_teachers_captions(labels: Labels, teacher: kc.Captioner) -> Labels:
    data, by_name, more = prepared(labels), {photo.name: photo for photo in labels}, {}
    settings = teacher.generator.settings(beam_width=BEAMS_OF_UNCAPTIONED, no_repeat_words=True)
    beams = teacher.generator.search(summaries_of(data, teacher), settings)
    for entry, beam in zip(data.photos.entries("train"), beams, strict=True):
        photo, texts = by_name[entry.name], [caption.text for caption in beam]
        more[photo] = [*labels[photo], texts[0]] if labels[photo] else texts
    return more


def first_student(data: PreparedData, teacher: kc.Captioner) -> kc.Captioner:
    """The teacher's decoder, reading a linear guess at the teacher's summary."""
    sizes = {**teacher.config.arguments, "dropout": 0.2}
    student = kc.TransformerCaptioner(teacher.vocabulary, ENCODER, **sizes)
    student.config.training_record = teacher.config.training_record
    student.set_search_defaults(**SEARCH)
    packed = summaries_of(data, student)
    student.standardize.adapt(packed)
    own = student.standardize(packed).summary.numpy()
    wanted = teacher.standardize(summaries_of(data, teacher)).summary.numpy()
    guess = np.linalg.solve(own.T @ own + RIDGE * len(own) * np.eye(own.shape[1]), own.T @ wanted)
    guess *= wanted.std() / (own @ guess).std()  # A regression's guesses are too timid.
    for theirs, ours in zip(teacher.trainable_weights, student.trainable_weights, strict=True):
        ours.assign(theirs)
    (decoder,) = student.decoders
    for layer in (decoder.whole, *(block.image_inputs for block in decoder.blocks)):
        layer.kernel.assign(guess @ layer.kernel.numpy())
    return student


def trained(
    student: kc.Captioner, data: PreparedData, val: PreparedData, run: Path
) -> kc.Captioner:
    first = [weight.numpy() for weight in student.trainable_weights]
    student.compile(learning_rate=0.0005)
    callbacks = [kc.CaptionScores(val, run / "model.keras"), kc.Checkpoint(run)]
    student.fit(data.dataset("train", student, 96), epochs=1, callbacks=callbacks, verbose=2)
    for weight, start in zip(student.trainable_weights, first, strict=True):
        weight.assign(start + TRAINED_SHARE * (weight - start))
    return student


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("everyday", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--more-photos", type=Path, action="append", default=[])
    parser.add_argument("--teacher", default="everyday")
    arguments = parser.parse_args()
    folder, teacher = arguments.everyday, kc.load(arguments.teacher)
    data = prepared(
        with_teachers_captions(peoples_captions(folder, arguments.more_photos), teacher)
    )
    val = scored(folder, "val")
    model = trained(first_student(data, teacher), data, val, arguments.out / "everyday-small")
    model = packaged(model, data, val, find_images(folder / "uncaptioned"), SEARCH)
    finish(model, folder, arguments.out / "everyday-small.keras")


if __name__ == "__main__":
    main()
