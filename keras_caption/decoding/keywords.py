"""A photo's keywords: what it shows, where, and the nouns of its caption that can be seen in it."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from keras_caption.decoding.naming_rule import scene_chance
from keras_caption.decoding.recognition import SURE, Recognition, is_first, is_kind, ones, only
from keras_caption.decoding.wording import Wording
from keras_caption.layers.name_bank import (
    LINEAGE,
    MEDIUM,
    PERSON,
    PLACE,
    PRIMATE,
    SETTING,
    SHELTER,
    NameBank,
)

KEYWORDS = 10
# A keyword for whole groups of names.
CLASSES = {
    "animal": ("mammal", "bird", "swimmer", "crawler", PRIMATE),
    "plant": ("plant",),
    "food": ("food",),
    "vehicle": ("vehicle", "craft"),
    "clothing": ("clothing",),
    "musical instrument": ("instrument",),
}

# Chosen on the photos of things that the naming rule was fitted on.
_EVIDENCE_IF_SAID, _EVIDENCE_OTHERWISE = 3.0, 5.5
_MARGIN_FOR_A_PLACE = 0.01
_CHANCE_FOR_THE_FIRST, _CHANCE_FOR_A_CLASS = 0.35, 0.8


def keywords_of(
    bank: NameBank,
    wording: Wording,
    recognition: Recognition,
    caption: tf.Tensor,
    sentences: tf.Tensor,
) -> tf.Tensor:
    """`[images, KEYWORDS]` as tokens, then zeros.

    `caption` `[images, time]` is the best one, and `sentences` `[images, any, time]` the decoder's.
    """

    def seen(tokens: tf.Tensor, least: float) -> tf.Tensor:
        nouns = only(tokens < wording.first_name, tf.gather(wording.nouns, tokens))
        evidence = tf.gather(recognition.evidence, tf.gather(bank.first_rows, nouns), batch_dims=1)
        return only(evidence > least, nouns)

    def cued(role: str, margin: float = 0.0) -> tf.Tensor:
        strict, subject = recognition._replace(cues=recognition.cues - margin), recognition.names
        return tf.gather(wording.nouns, wording.cue(strict, role, subject[:, :1], everything))

    everything, is_drawn = wording.allowed(()), recognition.look.drawn > 0
    # Of rivals, only the likeliest is kept.
    first = recognition.best(np.exp(-bank.breadths), 1, least=_CHANCE_FOR_THE_FIRST)
    sure = recognition.best(np.exp(-bank.breadths), LINEAGE, least=SURE)
    is_its_kind = is_kind(bank, first, sure[:, :1])
    sure = tf.concat([only(is_its_kind | (sure[:, :1] == 0), first), sure], axis=1)
    others = seen(tf.reshape(sentences, [-1, np.prod(sentences.shape[1:])]), _EVIDENCE_OTHERWISE)
    is_scene = scene_chance(recognition.look) > SURE  # Of a thing, the decoder mostly invents them.
    around = [
        only(recognition.look.person > 0, bank.ids.get(PERSON, 0)),
        only(is_scene, _without_rivals(bank, others, sure)),
        cued(SETTING),
        cued(PLACE, _MARGIN_FOR_A_PLACE),
        cued(SHELTER),
    ]
    classes = tf.matmul(recognition.groups, np.hstack(list(map(bank.in_groups, CLASSES.values()))))
    class_names = np.array([bank.ids.get(each, 0) for each in CLASSES], np.int32)
    names = [
        sure,
        only(classes > _CHANCE_FOR_A_CLASS, class_names),
        only(is_drawn, cued(MEDIUM)),
        seen(caption, _EVIDENCE_IF_SAID),
        only(~is_drawn & (recognition.look.page < SURE), tf.concat(around, axis=1)),
    ]
    return wording.token_of(_first_different(tf.concat(names, axis=1)))


def _without_rivals(bank: NameBank, names: tf.Tensor, sure: tf.Tensor) -> tf.Tensor:
    """A "bear" gives way to a "badger", and so does any name to a sure one of its group."""
    groups = bank.group_ids
    rivals = ones(tf.gather(groups, names)[:, :, None] == tf.gather(groups, sure)[:, None])
    return only(tf.reduce_max(rivals, axis=2) == 0, names)


def _first_different(names: tf.Tensor) -> tf.Tensor:
    is_kept = is_first(ones(names[:, :, None] == names[:, None])) * ones(names > 0)
    ranks, order = tf.math.top_k(
        is_kept * np.arange(names.shape[1], 0, -1, dtype=np.float32), KEYWORDS
    )
    return only(ranks > 0, tf.gather(names, order, batch_dims=1))
