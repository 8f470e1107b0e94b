"""What a bank of names sees in a photo: how likely each name is, and which cues hold.

Only ops that TFLite has built in are used, as Python and the exports run this same code.
"""

from __future__ import annotations

import functools
from importlib import resources
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.layers.name_bank import (
    HOLDER,
    LINEAGE,
    MEDIUM,
    PAGE,
    PERSON,
    PRIMATE,
    NameBank,
)

SURE = 0.5  # No two rivals can both have a higher chance.
NEVER = -100.0

_SHARPNESS = 117.0  # SigLIP's own, from a cosine to a logit
_ROWS = 24  # The others have next to no probability.
_PERHAPS_A_PERSON = 0.01  # how far its cue may fall short of saying "a person with"
_PERSON_RANGE = (-4.0, 1.0)  # Beyond it, the cue says no more.


class Look(NamedTuple):
    """What sort of picture a photo is. Each is `[images, 1]`."""

    evidence: tf.Tensor  # for the name that matches best
    scenic: tf.Tensor  # about 1 for a scene, and -1 for a picture of one thing
    person: tf.Tensor  # above 0 if somebody is in it
    portrait: tf.Tensor  # the chance that people are its subject
    page: tf.Tensor  # the chance that it is a chart, a screen or another page
    drawn: tf.Tensor  # 1 for a painting, drawing or cartoon


class Recognition(NamedTuple):
    """Of some photos. Names are ids of the bank, and 0 is none."""

    evidence: tf.Tensor  # [images, rows]: how strongly each row matches, before its prior
    names: tf.Tensor  # [images, found]: the likeliest names and their broader words
    chances: tf.Tensor  # [images, found]; 0 for a name that came before
    groups: tf.Tensor  # [images, groups]: the chance of all the names in each
    cues: tf.Tensor  # [images, cues]: above 0 where one holds
    look: Look
    may_have_person: tf.Tensor  # [images, 1]: 1 where no ape or monkey may be named

    def chance_of(self, names: tf.Tensor) -> tf.Tensor:
        """For `[images, any]`."""
        return tf.reduce_sum(
            ones(names[:, :, None] == self.names[:, None]) * self.chances[:, None], 2
        )

    def best(self, worth: np.ndarray, count: int, least: float = 0.0) -> tf.Tensor:
        """`[images, count]`: the names above the `least` chance, by chance times `worth`."""
        spare = [[0, 0], [0, max(0, count - self.names.shape[1])]]
        names, chances = tf.pad(self.names, spare), tf.pad(self.chances, spare)
        gains, order = tf.math.top_k(
            chances * ones(chances > least) * tf.gather(np.float32(worth), names), count
        )
        return only(gains > 0, tf.gather(names, order, batch_dims=1))


class Recognizer:
    """Names share one chance, and a broader word has those of all its kinds.

    So "bird" can be sure where no species is.
    """

    def __init__(self, bank: NameBank):
        self._bank = bank
        # The direction is SigLIP's. On any other encoder, the other signals decide alone.
        self._scene = scene_direction() if scene_direction().shape == bank.offset.shape else 0.0
        with tf.init_scope():  # So every graph shares one copy.
            self._rows = tf.constant(_SHARPNESS * bank.rows(), tf.float32)

    def __call__(self, summaries: tf.Tensor) -> Recognition:
        """`summaries` `[images, channels]` are the encoder's own, not standardised."""
        bank = self._bank
        units = summaries * tf.math.rsqrt(tf.reduce_sum(summaries**2, 1, keepdims=True) + 1e-12)
        usual = tf.matmul(tf.matmul(units, bank.basis), bank.basis, transpose_b=True)
        evidence = tf.matmul(units - usual + bank.offset, self._rows, transpose_b=True)
        cues = tf.matmul(units, bank.directions, transpose_b=True)
        cues -= np.array([cue.threshold for cue in bank.cues], np.float32)
        person, medium = (self._strongest(cues, role) for role in (HOLDER, MEDIUM))

        # Missing a monkey beside a person does far less harm than calling a person one.
        may_have_person = ones(person > -_PERHAPS_A_PERSON)
        barred = NEVER * may_have_person * np.float32(bank.groups[bank.subjects] == PRIMATE)
        count = min(_ROWS, len(bank.subjects))
        logits, rows = tf.math.top_k(evidence + bank.priors + barred, count)
        shares = tf.nn.softmax(logits)
        groups = tf.gather(bank.group_ids[bank.subjects], rows)[:, :, None]
        groups = tf.reduce_sum(shares[:, :, None] * ones(groups == np.unique(bank.group_ids)), 1)
        page, portrait = (tf.matmul(groups, bank.in_groups([each])) for each in (PAGE, PERSON))

        names = tf.reshape(tf.gather(bank.lineages[bank.subjects], rows), [-1, count * LINEAGE])
        shares = tf.gather(shares, np.repeat(np.arange(count), LINEAGE), axis=1)
        same = ones(names[:, :, None] == names[:, None])
        chances = tf.reduce_sum(same * shares[:, None], 2) * ones(names > 0) * is_first(same)
        look = Look(
            evidence=tf.reduce_max(evidence, axis=1, keepdims=True),
            scenic=tf.reduce_sum(units * self._scene, axis=1, keepdims=True),
            person=tf.clip_by_value(person / _PERHAPS_A_PERSON, *_PERSON_RANGE),
            portrait=portrait,
            page=page,
            drawn=ones((medium > 0) & (page < SURE)),
        )
        return Recognition(evidence, names, chances, groups, cues, look, may_have_person)

    def _strongest(self, cues: tf.Tensor, role: str) -> tf.Tensor:
        return tf.reduce_max(
            cues + np.float32(NEVER * (self._bank.roles != role)), axis=1, keepdims=True
        )


@functools.cache
def scene_direction() -> np.ndarray:
    """`pipelines/general_rule.py` fits it."""
    with (resources.files(__package__) / "scene_direction.npy").open("rb") as file:
        return np.load(file)


# TFLite gathers and reduces numbers, but not booleans.


def ones(flags: tf.Tensor) -> tf.Tensor:
    return tf.cast(flags, tf.float32)


def only(flags: tf.Tensor, ids: tf.Tensor | int) -> tf.Tensor:
    """The ids where the flags hold, and 0 elsewhere."""
    return tf.cast(flags, tf.int32) * ids


def flag(table: np.ndarray, ids: tf.Tensor) -> tf.Tensor:
    return tf.gather(table.astype(np.int32), ids) > 0


def is_kind(bank: NameBank, names: tf.Tensor, words: tf.Tensor) -> tf.Tensor:
    """Whether a name is the word or a kind of it. Both are `[images, any]`, and broadcast."""
    return tf.reduce_max(ones(tf.gather(bank.lineages, names) == words[:, :, None]), 2) > 0


def is_first(same: tf.Tensor) -> tf.Tensor:
    """From `[images, items, items]`, 1 for each item that is the same as no earlier one."""
    return 1 - tf.reduce_max(same * np.tri(same.shape[1], k=-1, dtype=np.float32), axis=2)
