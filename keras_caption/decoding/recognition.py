"""What a bank of names sees in a photo: how likely each name is, and which cues hold.

Only ops that TFLite has built in are used, as Python and the exports run this same code.
"""

from __future__ import annotations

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
_PERHAPS_A_PERSON = -0.01  # Less than it takes to say "a person with".


class Recognition(NamedTuple):
    """Of some photos. Names are ids of the bank, and 0 is none."""

    evidence: tf.Tensor  # [images, rows]: how strongly each row matches, before its prior
    names: tf.Tensor  # [images, found]: the likeliest names and their broader words
    chances: tf.Tensor  # [images, found]; 0 for a name that came before
    cues: tf.Tensor  # [images, cues]: above 0 where one holds
    person: tf.Tensor  # [images, 1]: the strongest of the cues for a person
    drawn: tf.Tensor  # [images, 1]: 1 for a painting, drawing or cartoon
    page: tf.Tensor  # [images, 1]: the chances of all charts, screens and other pages
    portrait: tf.Tensor  # [images, 1]: the chance that people are the subject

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
            chances * ones(chances > least) * tf.gather(worth, names), count
        )
        return only(gains > 0, tf.gather(names, order, batch_dims=1))


class Recognizer:
    """Names share one chance, and a broader word has those of all its kinds.

    So "bird" can be sure where no species is.
    """

    def __init__(self, bank: NameBank):
        self._bank = bank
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
        barred = NEVER * ones(person > _PERHAPS_A_PERSON) * self._rows_of(PRIMATE)
        count = min(_ROWS, len(bank.subjects))
        logits, rows = tf.math.top_k(evidence + bank.priors + barred, count)
        shares = tf.nn.softmax(logits)
        page, portrait = (
            tf.reduce_sum(shares * tf.gather(self._rows_of(group), rows), axis=1, keepdims=True)
            for group in (PAGE, PERSON)
        )

        names = tf.reshape(tf.gather(bank.lineages[bank.subjects], rows), [-1, count * LINEAGE])
        shares = tf.gather(shares, np.repeat(np.arange(count), LINEAGE), axis=1)
        same = ones(names[:, :, None] == names[:, None])
        chances = tf.reduce_sum(same * shares[:, None], 2) * ones(names > 0) * is_first(same)
        drawn = ones((medium > 0) & (page < SURE))
        return Recognition(evidence, names, chances, cues, person, drawn, page, portrait)

    def _strongest(self, cues: tf.Tensor, role: str) -> tf.Tensor:
        others = np.array([NEVER * (cue.role != role) for cue in self._bank.cues], np.float32)
        return tf.reduce_max(cues + others, axis=1, keepdims=True)

    def _rows_of(self, group: str) -> np.ndarray:
        return (self._bank.groups == group)[self._bank.subjects].astype(np.float32)


def likeliest_names(
    bank: NameBank, summaries: tf.Tensor, count: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Names and their chances, both `[images, count]`. The name `n` is `bank.names[n - 1]`."""
    recognition = Recognizer(bank)(summaries)
    names = recognition.best(bank.specificity, count)
    return names, recognition.chance_of(names)


# TFLite gathers and reduces numbers, but not booleans.


def ones(flags: tf.Tensor) -> tf.Tensor:
    return tf.cast(flags, tf.float32)


def only(flags: tf.Tensor, ids: tf.Tensor | int) -> tf.Tensor:
    """The ids where the flags hold, and 0 elsewhere."""
    return tf.cast(flags, tf.int32) * ids


def flag(table: np.ndarray, ids: tf.Tensor) -> tf.Tensor:
    return tf.gather(table.astype(np.int32), ids) > 0


def is_first(same: tf.Tensor) -> tf.Tensor:
    """From `[images, items, items]`, 1 for each item that is the same as no earlier one."""
    return 1 - tf.reduce_max(same * np.tri(same.shape[1], k=-1, dtype=np.float32), axis=2)
