"""Learning things from their names alone: the text tower's embeddings join the bank of names."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
from tqdm.auto import tqdm

from keras_caption.encoders.text import TextEncoder
from keras_caption.layers.name_bank import LINEAGE, PERSON, Name, NameBank
from keras_caption.layers.pooling import unit
from keras_caption.text.english import plural_of, takes_an

PROMPT = "a photo of a {}"
MAX_NAMES = 20_000

_PRIOR = 3.5  # in logits, where a common name has 1. Chosen on the everyday data's unknown things.
_NEIGHBOURS = 6
_NAMES_AT_ONCE = 16


def embed(text: TextEncoder, texts: Sequence[str]) -> np.ndarray:
    """Unit vectors `[texts, channels]`."""
    starts = tqdm(range(0, len(texts), _NAMES_AT_ONCE), "Reading names", delay=5, disable=None)
    vectors = np.concatenate([text.tower(texts[at : at + _NAMES_AT_ONCE]) for at in starts])
    return unit(vectors)


def bank_with(bank: NameBank, typed: Sequence[str], text: TextEncoder) -> NameBank:
    """A name that the bank has already keeps its embedding, and only becomes likelier."""
    written = {" ".join(name.lower().split()): " ".join(name.split()) for name in typed}
    new = [name for plain, name in written.items() if not _is_described(bank, plain)]
    if new:
        embeddings = embed(text, [PROMPT.format(name) for name in new])
        bank = _with_new(bank, new, embeddings)
    raised = bank.among(written.keys() - set(bank.learned))[bank.subjects]
    priors = np.where(raised, np.maximum(bank.priors + 1, _PRIOR), bank.priors)
    learned = list(dict.fromkeys([*bank.learned, *written]))
    return dataclasses.replace(bank, priors=priors.astype(np.float32), learned=learned)


def nearest_names(bank: NameBank, name: str) -> list[str]:
    """By these, a user can tell whether the text tower understood a name."""
    index = bank.ids[" ".join(name.lower().split())]
    rows = np.argsort(-(unit(bank.rows()) @ bank.vectors([index])[0]))[: 2 * _NEIGHBOURS]
    found = (bank.names[each - 1].plain for each in bank.subjects[rows])
    return list(dict.fromkeys(found))[1:4]


def _with_new(bank: NameBank, names: Sequence[str], embeddings: np.ndarray) -> NameBank:
    """Each takes the group, and the broader words, that most of its nearest names have."""
    rows, described = unit(bank.rows()), []
    for written, vector in zip(names, unit(embeddings - bank.origin), strict=True):
        nearest = bank.subjects[np.argsort(-(rows @ vector))[:_NEIGHBOURS]]
        groups = collections.Counter(bank.names[index - 1].group for index in nearest)
        del groups[PERSON]  # Such names are left to the decoder, and this one is wanted.
        votes = collections.Counter(bank.lineages[nearest].ravel())
        shared = [i for i, count in votes.most_common()[::-1] if i and 2 * count > _NEIGHBOURS]
        broader = [bank.names[index - 1].plain for index in shared][1 - LINEAGE :]
        is_plural = written.endswith("s") and plural_of(written) == written
        article = "" if is_plural else "an" if takes_an(written) else "a"
        group = max(groups, key=groups.__getitem__, default="")
        described.append(Name(written, article, group, broader))
    # A word that the bank had only as a keyword or a broader word moves to the end with its row.
    moving = {name.plain for name in described}
    bank = dataclasses.replace(bank, names=[n for n in bank.names if n.plain not in moving])
    return bank.with_names(described, embeddings, np.zeros(len(names)))


def _is_described(bank: NameBank, plain: str) -> bool:
    return plain in bank.ids and bank.names[bank.ids[plain] - 1].texts > 0
