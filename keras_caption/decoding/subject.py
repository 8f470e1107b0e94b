"""The words that say most about a photo's subject for their risk.

Where one name is unsure, a second makes it safe: "a goldfinch or similar bird", "a viol or cello".
Only ops that TFLite has built in are used.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_caption.decoding.recognition import Recognition, flag, is_kind, ones, only
from keras_caption.layers.name_bank import PERSON, NameBank

# Chosen on the photos of things that the naming rule was fitted on.
_VAGUENESS = 0.3  # The first name may be bolder than one that stands alone.
_LEAST_GAIN = 0.15  # of chance, for which a second name is worth its words


class Subject(NamedTuple):
    """Each is `[images, any]`."""

    name: tf.Tensor
    second: tf.Tensor  # a broader word, a rival, or 0
    is_broader: tf.Tensor  # 1 or 0
    chance: tf.Tensor  # that either is right
    specificity: tf.Tensor  # of whichever is right

    @classmethod
    def plain(cls, bank: NameBank, recognition: Recognition, names: tf.Tensor) -> Subject:
        """Each name by itself."""
        chances, specificity = recognition.chance_of(names), tf.gather(bank.specificity, names)
        return cls(names, 0 * names, 0 * names, chances, specificity)

    def joined(self, more: Subject) -> Subject:
        return Subject(*(tf.concat(both, axis=1) for both in zip(self, more, strict=True)))


def subject_of(bank: NameBank, recognition: Recognition) -> Subject:
    """The best one, `[images, 1]`."""
    exactness = np.exp(-_VAGUENESS * bank.breadths)
    name = recognition.best(exactness * bank.preferences * (bank.groups != PERSON), 1)
    # "A spotted salamander" has said "salamander" already.
    head, others = tf.gather(bank.heads, name), recognition.names
    said = recognition.chance_of(head)

    def shares(values: np.ndarray) -> tf.Tensor:
        ids = np.unique(values, return_inverse=True)[1].astype(np.int32)
        return tf.gather(ids, others) == tf.gather(ids, name)

    # Nobody would say "a volleyball or volleyball net".
    first_words = np.array(["", *(each.plain.split()[0] for each in bank.names)])
    is_rival = shares(bank.group_ids) & ~shares(first_words) & ~is_kind(bank, others, head)
    is_broader = is_kind(bank, name, others)
    gains = tf.where(is_broader, recognition.chances - said, recognition.chances * ones(is_rival))
    worth = tf.where(is_broader, tf.gather(bank.specificity, others), tf.gather(exactness, others))
    best = tf.math.top_k(gains * worth).indices
    second, gain, broader = (
        tf.gather(each, best, batch_dims=1) for each in (others, gains, only(is_broader, 1))
    )
    is_wanted = (gain > _LEAST_GAIN) & ~flag(bank.among(bank.learned), name) & bank.in_english
    second, gain = only(is_wanted, second), gain * ones(is_wanted)
    either = tf.minimum(tf.where(is_wanted, said + gain, recognition.chance_of(name)), 1)
    own, other = (tf.gather(bank.specificity, each) for each in (name, second))
    return Subject(name, second, broader, either, own + (other - own) * gain / (either + 1e-6))
