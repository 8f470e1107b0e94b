"""What a bank of names sees in a photo: how likely each name is, and which cues hold.

Only ops that TFLite has built in are used, as Python and the exports run this same code.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.layers.name_bank import HOLDER, LINEAGE, PAGE, PRIMATE, NameBank

PERHAPS_A_PERSON = -0.01  # Less than it takes to say "a person with".

_SHARPNESS = 117.0  # SigLIP's own, from a cosine to a logit
_SHORTLIST = 24  # rows; the others have next to no probability
_NEVER = -100.0


class Sight(NamedTuple):
    evidence: tf.Tensor  # [images, rows], before the priors
    names: tf.Tensor  # [images, candidates]: the ids of the likeliest names and their broader words
    chances: tf.Tensor  # [images, candidates]; 0 for a name that came before
    cues: tf.Tensor  # [images, cues], above 0 where one holds
    person: tf.Tensor  # [images, 1], the strongest of the cues for a person
    page: tf.Tensor  # [images, 1], the chances of all charts, screens and other pages

    def best(self, worth: np.ndarray, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Names and their chances `[images, count]`, by chance times each name's `worth`."""
        spare = [[0, 0], [0, max(0, count - self.names.shape[1])]]
        names, chances = tf.pad(self.names, spare), tf.pad(self.chances, spare)
        gains, order = tf.math.top_k(chances * tf.gather(worth, names), count)
        names, chances = (tf.gather(each, order, batch_dims=1) for each in (names, chances))
        return names * tf.cast(gains > 0, tf.int32), chances * tf.cast(gains > 0, tf.float32)


class Recognizer:
    """A broader word has the chances of all its kinds: "bird" is sure where no species is."""

    def __init__(self, bank: NameBank):
        self._bank = bank
        with tf.init_scope():  # So every graph shares one copy.
            self._rows = tf.constant(_SHARPNESS * bank.rows(), tf.float32)
        self._thresholds = np.array([cue.threshold for cue in bank.cues], np.float32)
        self._lineages = bank.lineages[bank.subjects]
        self._holders = np.array([0 if c.role == HOLDER else _NEVER for c in bank.cues], np.float32)
        groups = np.array([name.group for name in bank.names])[bank.subjects - 1]
        self._primates = _NEVER * np.float32(groups == PRIMATE)
        self._pages = np.float32(groups == PAGE)

    def look(self, summaries: tf.Tensor) -> Sight:
        """At the encoder's own summaries `[images, channels]`."""
        bank = self._bank
        units = summaries * tf.math.rsqrt(tf.reduce_sum(summaries**2, 1, keepdims=True) + 1e-12)
        cues = tf.matmul(units, bank.directions, transpose_b=True) - self._thresholds
        usual = tf.matmul(tf.matmul(units, bank.basis), bank.basis, transpose_b=True)
        evidence = tf.matmul(units - usual + bank.offset, self._rows, transpose_b=True)
        person = tf.reduce_max(cues + self._holders, axis=1, keepdims=True)
        # Missing a monkey beside a person does far less harm than calling a person one.
        no_primates = tf.cast(person > PERHAPS_A_PERSON, tf.float32) * self._primates
        logits = evidence + bank.priors + no_primates

        count = min(_SHORTLIST, len(self._lineages))
        logits, rows = tf.math.top_k(logits, count)
        names = tf.reshape(tf.gather(self._lineages, rows), [-1, count * LINEAGE])
        shares = tf.nn.softmax(logits)
        page = tf.reduce_sum(shares * tf.gather(self._pages, rows), axis=1, keepdims=True)
        shares = tf.gather(shares, np.repeat(np.arange(count), LINEAGE), axis=1)
        same = tf.cast(names[:, :, None] == names[:, None], tf.float32)
        earlier = np.tri(count * LINEAGE, k=-1, dtype=np.float32)
        is_first = (1 - tf.reduce_max(same * earlier, axis=2)) * tf.cast(names > 0, tf.float32)
        chances = tf.reduce_sum(same * shares[:, None], 2) * is_first
        return Sight(evidence, names, chances, cues, person, page)
