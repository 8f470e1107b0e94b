"""From the preset `everyday` and public lists of names to the preset `general`.

python pipelines/general.py SOURCES EVERYDAY --out runs

SOURCES holds these, as their authors publish them:
  dict/                          WordNet 3.0's database, from https://wordnet.princeton.edu
  ram_tag_list.txt               from https://github.com/xinyu1205/recognize-anything
  oidv6-class-descriptions.csv   from https://storage.googleapis.com/openimages/web/download_v6.html
  imagenet21k_wordnet_ids.txt    from https://github.com/google-research/big_transfer
EVERYDAY is the folder that everyday_data.py writes. general_rule.py fits the rule that chooses
between a sentence and a name.

This writes runs/general.keras, and the same command carries on after an interruption. It needs:
pip install better-profanity wordfreq
"""

from __future__ import annotations

import argparse
import csv
import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import general_phrases as phrases
import numpy as np
from everyday import REMEMBERED, finish, scored
from general_names import candidates, described
from general_phrases import listed
from text_bridge import summaries
from wordnet import WordNet

import keras_caption as kc
from keras_caption.data.prepared import PreparedData
from keras_caption.decoding.confidence import SIGNALS
from keras_caption.images.folders import find_images
from keras_caption.layers import name_bank
from keras_caption.layers.name_bank import Cue, Name, NameBank
from keras_caption.learning.names import PROMPT, embed
from keras_caption.storage.files import atomic_path
from keras_caption.text.english import takes_an

Embed = Callable[[Sequence[str]], np.ndarray]

# Chosen on the things, the kinds and the everyday val split. Priors are in logits.
LABELLED_PRIOR, PRINTED_PRIOR, PAGE_PRIOR, PERSON_PRIOR = 1.0, 2.5, 4.5, 2.5
DAMPING = [0.45] * 16 + [0.25] * 48  # of the directions in which photos differ most
MEDIA_DAMPING, CENTRING, PLAINNESS = 0.8, 0.57, 0.085
THRESHOLDS = {"medium": 0.018, "holder": -0.004, "setting": 0.016, "place": 0.024}
SHELTER_THRESHOLDS = {"indoors": 0.03, "outdoors": 0.005}

_TEXTS_PER_FILE = 256
_STEPS_PER_DEVIATION = 24


def cached_tower(model: kc.Captioner, folder: Path) -> Embed:
    text = model.encoder.text_encoder()

    def part(texts: Sequence[str]) -> np.ndarray:
        path = folder / f"{hashlib.sha256(repr(texts).encode()).hexdigest()[:16]}.npy"
        if not path.exists():
            with atomic_path(path) as partial:
                np.save(partial, embed(text, texts))
        return np.load(path)

    return lambda texts: np.concatenate(
        [part(texts[at : at + _TEXTS_PER_FILE]) for at in range(0, len(texts), _TEXTS_PER_FILE)]
    )


def name_rows(
    sources: Path, wordnet: WordNet, tower: Embed
) -> Iterator[tuple[Name, list[str], float]]:
    """Each name, with the texts that describe it and their prior."""
    tags = (sources / "ram_tag_list.txt").read_text().lower().splitlines()
    with (sources / "oidv6-class-descriptions.csv").open(encoding="utf-8") as file:
        labels = {row[1].lower() for row in csv.reader(file)}
    synsets = [each[1:] for each in (sources / "imagenet21k_wordnet_ids.txt").read_text().split()]

    wide = {broader for broader, _ in phrases.PAGES.values()}
    for written, (broader, texts) in (phrases.PAGES | phrases.PRINTED_THINGS).items():
        article = "" if written == "sheet music" else "an" if takes_an(written) else "a"
        # A broader word has its kinds' chances already.
        prior = PAGE_PRIOR if written in phrases.PAGES.keys() - wide else PRINTED_PRIOR
        yield Name(written, article, name_bank.PAGE, listed(broader)), listed(texts), prior
    for written, prompts in phrases.PEOPLE.items():
        article = "a" * (written == "person")
        yield Name(written, article, name_bank.PERSON), listed(prompts), PERSON_PRIOR
    for sight in listed(phrases.SIGHTS):
        article, written = sight.split(" ", 1) if " " in sight else ("", sight)
        yield Name(written, article, "sight"), [f"a photo of {sight}"], LABELLED_PRIOR

    plain = candidates(tags, labels, synsets, wordnet)
    embeddings = dict(zip(plain, tower([PROMPT.format(name) for name in plain]), strict=True))
    for each, name in described(embeddings, set(tags), set(synsets), wordnet).items():
        yield name, [PROMPT.format(each)], LABELLED_PRIOR * (each in labels)

    media = [medium.split()[1] for medium in phrases.MEDIA]
    for keyword in [*media, *listed(phrases.PLACES), *phrases.SHELTERS, *listed(phrases.CLASSES)]:
        yield Name(keyword, "a", "sight"), [], 0.0


def cue_rows(tower: Embed) -> Iterator[tuple[Cue, np.ndarray]]:
    def cue(
        text: str, role: str, group: str, prompts: Sequence[str], subjects: str
    ) -> tuple[Cue, np.ndarray]:
        with_it = tower([prompt.format(each) for prompt in prompts for each in listed(subjects)])
        without = tower([PROMPT.format(each) for each in listed(subjects)])
        return Cue(text, role, group, THRESHOLDS[role]), with_it.mean(0) - without.mean(0)

    for text, prompts in phrases.MEDIA.items():
        yield cue(text, name_bank.MEDIUM, "", listed(prompts), phrases.MEDIA_SUBJECTS)
    for group, link in phrases.WITH_A_PERSON.items():
        holding = phrases.PERSON_PROMPTS, phrases.PERSON_SUBJECTS
        yield cue(f"a person {link}", name_bank.HOLDER, group, *holding)
    for group, (subjects, settings) in phrases.SETTINGS.items():
        for text in listed(settings):
            yield cue(text, name_bank.SETTING, group, [f"{PROMPT} {text}"], subjects)
    for text in listed(phrases.PLACES):
        yield cue(text, name_bank.PLACE, "", [f"{PROMPT} at a {text}"], phrases.PLACE_SUBJECTS)
    yield from shelter_rows(tower)


def shelter_rows(tower: Embed) -> Iterator[tuple[Cue, np.ndarray]]:
    subjects = listed(phrases.SHELTER_SUBJECTS)
    indoors, outdoors = (
        tower([prompt.format(each) for prompt in listed(prompts) for each in subjects]).mean(0)
        for prompts in phrases.SHELTERS.values()
    )
    for text, direction in (("indoors", indoors - outdoors), ("outdoors", outdoors - indoors)):
        yield Cue(text, name_bank.SHELTER, "", SHELTER_THRESHOLDS[text]), direction


def bank_of(sources: Path, wordnet: WordNet, tower: Embed, usual: np.ndarray) -> NameBank:
    """`usual` are summaries of ordinary photos. Of two sources for a name, the first holds."""
    rows: dict[str, tuple[Name, list[str], float]] = {}
    for row in name_rows(sources, wordnet, tower):
        rows.setdefault(row[0].plain, row)
    names = [name._replace(texts=len(texts)) for name, texts, _ in rows.values()]
    embeddings = tower([text for _, texts, _ in rows.values() for text in texts])
    priors = np.array([prior for _, texts, prior in rows.values() for _ in texts])

    units = usual / np.linalg.norm(usual, axis=1, keepdims=True)
    mean, origin = units.mean(axis=0), embeddings.mean(axis=0)
    axes = np.linalg.eigh(np.cov(units.T)).eigenvectors[:, ::-1]
    basis = axes[:, : len(DAMPING)] * np.sqrt(DAMPING)
    cues, directions = zip(*cue_rows(tower), strict=True)
    # So that a drawing of a horse is named as a horse is, and not after pencils.
    media = np.linalg.qr(np.array(directions[: len(phrases.MEDIA)]).T).Q
    basis = np.hstack([basis - media @ media.T @ basis, media * np.sqrt(MEDIA_DAMPING)])
    offset = mean @ basis @ basis.T - CENTRING * mean + PLAINNESS * origin / np.linalg.norm(origin)
    empty = NameBank(
        names=[],
        embeddings=np.zeros((0, len(mean)), np.int8),
        scales=np.zeros(0, np.float32),
        priors=np.zeros(0, np.float32),
        basis=basis.astype(np.float32),
        offset=offset.astype(np.float32),
        origin=origin.astype(np.float32),
        cues=cues,
        directions=np.array(directions, np.float32),
        domain=np.zeros((0, len(mean)), np.float32),
    )
    return empty.with_names(names, embeddings, priors)


def compacted(start: kc.Captioner) -> kc.Captioner:
    """A copy whose weights lie on a coarse grid, so that a zip file stores a third of them."""
    model = start.extended(start.vocabulary, rehearse=False)
    for weight in model.trainable_weights:
        if len(weight.shape) == 2:
            values = weight.numpy().astype(np.float32)
            step = 2.0 ** np.round(np.log2(values.std() / _STEPS_PER_DEVIATION))
            weight.assign(np.round(values / step) * step + 0.0)
    del model.metadata["started_from"]
    return model


def calibrate(model: kc.Captioner, val: PreparedData) -> None:
    """The confidence is the naming rule's own. Only the test for a blank picture is fitted."""
    model.calibrate(val)
    stages, weights = model.generator.stages, tuple(float(each == "rule") for each in SIGNALS)
    assert stages.calibration
    stages.calibration = dataclasses.replace(stages.calibration, weights=weights, bias=0.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sources", "everyday"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    model, wordnet = compacted(kc.load("everyday")), WordNet(arguments.sources / "dict")
    tower = cached_tower(model, arguments.out / "general-texts")
    photos = find_images(arguments.everyday / "uncaptioned")[:REMEMBERED]
    usual = summaries(photos, model.encoder)
    model.generator.stages.use_names(bank_of(arguments.sources, wordnet, tower, usual))
    calibrate(model, scored(arguments.everyday, "val"))
    finish(model, arguments.everyday, arguments.out / "general.keras")


if __name__ == "__main__":
    main()
