"""Trains the preset `detailed`. The same command again carries on.

python pipelines/detailed.py COCO CALTECH EVERYDAY THINGS --work WORK --out detailed.keras

COCO holds 1,500 or more of COCO's training photos with their captions, in any form that `prepare`
reads. CALTECH is Caltech-101's folder 101_ObjectCategories. EVERYDAY is the folder that
everyday_data.py writes, of which the val split calibrates the confidence. So do photos of
THINGS, beside which an answers.json gives each file's `names` and `broader` words.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import ml_dtypes
import numpy as np
import tensorflow as tf
from detailed_data import write_captions, write_pictures

import keras_caption as kc
from keras_caption.data.prepared import PreparedData
from keras_caption.decoding import hints, search
from keras_caption.decoding.rules import FORBIDDEN, IMPOSSIBLE
from keras_caption.decoding.steps import Stepper, captioning_stepper, in_one_sentence
from keras_caption.encoders import networks
from keras_caption.images.blanks import blank_pictures
from keras_caption.images.photos import load_pixels
from keras_caption.layers.memory import directions
from keras_caption.metrics.scores import image_scores
from keras_caption.models.smolvlm import HintedSmolVLM, SmolVLM
from keras_caption.text.english import takes_an
from keras_caption.training.calibrating import Evidence, fit_calibration

RANK, EPOCHS, LEARNING_RATE = 4, 1, 1e-3
CALIBRATION_PHOTOS = 50  # of each of the two sets

_BEAMS, _LONGEST = 3, 30
_AT_ONCE = 10
_NO_SENTENCE = (
    "No sentence."  # Such a picture keeps its place in the feature cache, and is left out.
)
_RELATED = 0.5  # the cosine of two names that mean much the same
# A definition, a number, a quotation or a proper name is not what the photo shows.
_UNWANTED = re.compile(r"\d|[\"“]| (is|are) (an?|the|one|used|called|known)\b| [A-Z]|photo|image")


def new_model() -> HintedSmolVLM:
    model = HintedSmolVLM(lora_rank=RANK, name="detailed")
    model.generator.stages.use_names(kc.load("general").generator.stages.names)
    return model


def features_of(model: SmolVLM, data: PreparedData, split: str) -> np.ndarray:
    return np.concatenate(list(data.photos.features(split, model.encoder, 64)))


def targets(model: HintedSmolVLM, data: PreparedData) -> dict[str, str]:
    """A thing's sentence begins with its hint, or with its true name if the hint is wrong."""
    entries, packed = data.photos.entries("train"), features_of(model, data, "train")
    naming: Any = model.generator.stages.naming()
    hint = naming.hint(naming.recognize(model.standardize(packed)))
    bank, captions, starts = naming.bank, {}, {}
    rows = zip(entries, hint.name[:, 0].numpy(), hint.chance[:, 0].numpy(), strict=True)
    for index, ((entry, name, chance), phrase) in enumerate(
        zip(rows, naming.phrases(hint), strict=True)
    ):
        captions[entry.name] = text = entry.captions[0]
        if entry.name.startswith("photo") and chance > hints.SURE:
            captions[entry.name] = _made_exact(text, bank.names[name - 1])
        elif entry.name.startswith("thing"):
            if chance <= hints.DOUBTFUL or not _is_related(bank, name, text):
                article = (
                    "a pair of" if re.search("[^su]s$", text) else "an" if takes_an(text) else "a"
                )
                phrase = f"{article} {text}"
            starts[index] = phrase[0].upper() + phrase[1:] + "," * ("," in phrase)
    sentences = _own_sentences(packed[list(starts)], list(starts.values()))
    return captions | {entries[n].name: text for n, text in zip(starts, sentences, strict=True)}


def _made_exact(caption: str, name: Any) -> str:
    """Makes "A dog on a couch" "A beagle on a couch", so that scenes take a sure name too."""
    if name.plain in caption.lower() or not name.broader or not name.article:
        return caption
    broader = "|".join(map(re.escape, name.broader))
    followed = r"(?=[.,]| \w+ing\b| (is|in|on|at|with|and|next|near)\b)"
    exact = re.sub(
        rf"(?i)\ban? ({broader}){followed}", f"{name.article} {name.written}", caption, count=1
    )
    return exact[0].upper() + exact[1:]


def _is_related(bank: Any, name: int, true: str) -> bool:
    """A broad word such as "vehicle" does not count, where the model can see more."""
    line = " ".join(bank.names[each - 1].plain for each in bank.lineages[name] if each)
    if true in line or bank.names[name - 1].plain in true:
        return True
    if true not in bank.ids:
        return False
    hinted, known = bank.vectors([name, bank.ids[true]])
    return bool(hinted @ known > _RELATED or name == bank.lineages[bank.ids[true]][1])


def _own_sentences(packed: np.ndarray, starts: Sequence[str]) -> Iterator[str]:
    """What plain SmolVLM writes after each start: the longest of its beam that only describes."""
    plain = SmolVLM("smolvlm-500m", lora_rank=1)
    tokenizer, stages = plain.vocabulary, plain.generator.stages
    settings = plain.generator.settings(beam_width=_BEAMS, max_length=_LONGEST, length_penalty=1)
    forced = tokenizer.encode(starts).to_tensor(shape=[None, _LONGEST + 1])

    @tf.function(reduce_retracing=True, autograph=False, input_signature=[
        tf.TensorSpec([None, *packed.shape[1:]]), tf.TensorSpec([None, _LONGEST + 1], tf.int32)
    ])  # fmt: skip
    def beams(features: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        read = plain.standardize(features)
        stepper = captioning_stepper(plain.decoders[0], stages.learned_words, read, settings)
        stepper = _beginning_with(in_one_sentence(stepper, tokenizer.pieces), first)
        return search.search([stepper], settings).tokens

    for at in range(0, len(starts), _AT_ONCE):
        some = slice(at, at + _AT_ONCE)
        found = beams(packed[some].astype(np.float32), forced[some]).numpy()
        for start, beam in zip(starts[some], found, strict=True):
            texts = [text for text in map(tokenizer.decode, beam) if text.endswith(".")]
            good = [text for text in texts if not _UNWANTED.search(text[len(start) :])]
            yield max(good, key=len, default=_NO_SENTENCE)


def _beginning_with(stepper: Stepper, first: tf.Tensor) -> Stepper:
    """Each image has its own first tokens `[images, time]`. They cost nothing, and 0 is free."""

    def start(lanes: int, length: Any) -> Any:
        return stepper.start(lanes, length), tf.zeros([tf.shape(first)[0], lanes], tf.int32)

    def step(tokens: tf.Tensor, state: Any) -> Any:
        log_probabilities, inner, extras = stepper.step(tokens, state[0])
        wanted = tf.gather(first, state[1], batch_dims=1)
        is_forced = (wanted > 0)[:, :, None]
        penalty = tf.one_hot(wanted, stepper.size, 0.0, IMPOSSIBLE)
        extras = {FORBIDDEN: tf.where(is_forced, penalty, extras[FORBIDDEN])}
        return tf.where(is_forced, 0.0, log_probabilities), (inner, state[1] + 1), extras

    return stepper._replace(start=start, step=step)


def trained(given: argparse.Namespace) -> HintedSmolVLM:
    model, pictures = new_model(), given.work / "pictures"
    if not (pictures / "metadata.jsonl").exists():
        write_pictures(given.coco, given.caltech, pictures)
    if not (done := given.work / "sentences-written").exists():
        write_captions(pictures, targets(model, kc.prepare(pictures, split="train")))
        done.touch()
    data = kc.prepare(pictures, split="train").where(lambda e: e.captions[0] != _NO_SENTENCE)
    model.compile(learning_rate=LEARNING_RATE)
    checkpoint = kc.Checkpoint(given.work / "checkpoints")
    model.fit(data.dataset("train", model), epochs=EPOCHS, callbacks=[checkpoint], verbose=2)
    # Rounded so, the adapters take half the room in the wheel.
    for weight in model.trainable_weights:
        weight.assign(weight.numpy().astype(ml_dtypes.bfloat16).astype(np.float32))
    model.set_search_defaults(one_sentence=True, no_repeat_ngram=4)
    return model


def calibrate(model: HintedSmolVLM, everyday: Path, things: Path) -> None:
    """An everyday caption is right by its CIDEr, and that of a thing by its name."""
    answers = json.loads((things.parent / "answers.json").read_text())
    photos = sorted(things.iterdir())[::2]
    photos = photos[:: len(photos) // CALIBRATION_PHOTOS][:CALIBRATION_PHOTOS]
    named = kc.prepare([(photo, photo.stem) for photo in photos], split="val")
    scenes = first_photos(kc.prepare(everyday), "val", CALIBRATION_PHOTOS)
    parts = []
    for data in (scenes, named):
        packed, entries = features_of(model, data, "val"), data.photos.entries("val")
        texts, signals = model.generator.best_with_signals(packed)
        if data is scenes:
            scores = image_scores(texts, [entry.captions for entry in entries])
        else:
            known = (answers[f"{entry.captions[0]}.jpg"] for entry in entries)
            words = ("|".join(map(re.escape, each["names"] + each["broader"])) for each in known)
            pairs = zip(words, texts, strict=True)
            scores = [bool(re.search(rf"(?i)\b({w})(e?s)?\b", text)) for w, text in pairs]
        parts.append((signals, np.minimum(scores, 1.0), directions(model.standardize(packed))))
    size, via = model.encoder.image_size, model.encoder.resized_via
    blanks = blank_pictures([load_pixels(photo, size, via) for photo in photos[:4]])
    blank = directions(model.standardize(model.encoder.encode(np.concatenate([*blanks.values()]))))
    evidence = Evidence(*map(np.concatenate, zip(*parts, strict=True)))
    model.generator.stages.calibration = fit_calibration(evidence, blank.numpy())


def first_photos(data: PreparedData, split: str, count: int) -> PreparedData:
    """On their own, as the feature cache would encode a whole shard."""
    captions = (entry.captions for entry in data.photos.entries(split)[:count])
    return kc.prepare(list(zip(data.photos.images(split), captions, strict=False)), split=split)


def save(model: HintedSmolVLM, path: Path) -> None:
    """Without the names, which it takes from `general` when it is loaded."""
    stages = model.generator.stages
    stages.save_arrays = lambda store: None  # type: ignore[method-assign]
    model.config = dataclasses.replace(model.config, training_record=None)
    model.save(path, include_optimizer=False)
    del stages.save_arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("coco", "caltech", "everyday", "things"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    if networks.has_bfloat16():
        keras.config.set_dtype_policy("mixed_bfloat16")
    model = trained(given)
    calibrate(model, given.everyday, given.things)
    save(model, given.out)


if __name__ == "__main__":
    main()
