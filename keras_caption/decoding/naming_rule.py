"""The one rule that chooses between a decoder's sentence and a name. It is also the confidence.

A photo is a scene, which people would describe in a sentence, or it is a picture of a thing, which
they would name. A caption of a scene is right if it is like people's (a CIDEr of 50 or more). A
caption of a thing is right if it has the thing's name or a broader word. So

    P(right) = P(scene) P(right | scene) + (1 - P(scene)) P(right | thing)

Each part is a logistic regression on a few signals, with one set of weights for sentences and one
for names. `pipelines/general_rule.py` fits them, and `naming_rule.json` holds them.
"""

from __future__ import annotations

import functools
import json
from importlib import resources
from typing import NamedTuple

import tensorflow as tf

Rule = dict[str, dict[str, float]]  # for each part, the weight of each signal, and "bias"


class Signals(NamedTuple):
    """What the rule knows. Each is `[images, captions]`.

    A caption's subject is the name that was put into it, or else the likeliest of its nouns.
    """

    # Of the photo
    evidence: tf.Tensor  # for the name that matches best
    nearness: tf.Tensor  # the cosine to the nearest group of training photos
    fluency: tf.Tensor  # the mean log-probability of the decoder's best sentence
    person: tf.Tensor  # how strongly somebody seems to be in it
    portrait: tf.Tensor  # the chance that people are its subject
    page: tf.Tensor  # the chance that it is a chart, a screen or another page
    drawn: tf.Tensor  # 1 for a painting, drawing or cartoon
    # Of the caption
    chance: tf.Tensor  # the log-odds of its subject, among all names
    breadth: tf.Tensor  # the logarithm of the number of names that its subject covers
    noun_evidence: tf.Tensor  # for the noun that matches best, in the sentence that it came from
    lag: tf.Tensor  # how far that sentence's score is behind the best one's
    length: tf.Tensor  # in tokens
    is_made_exact: tf.Tensor  # 1 for a sentence with a name in the place of a noun
    is_alone: tf.Tensor  # 1 for a name without a sentence
    says_medium: tf.Tensor  # 1 for "a drawing of" and the like


class Odds(NamedTuple):
    """Probabilities `[images, captions]`."""

    scene: tf.Tensor
    right_for_scene: tf.Tensor
    right_for_thing: tf.Tensor

    def right(self, worth_for_thing: tf.Tensor | float = 1.0) -> tf.Tensor:
        for_thing = (1 - self.scene) * self.right_for_thing * worth_for_thing
        return self.scene * self.right_for_scene + for_thing


@functools.cache
def fitted_rule() -> Rule:
    return json.loads((resources.files(__package__) / "naming_rule.json").read_text())


def odds_of(signals: Signals, rule: Rule) -> Odds:
    values = tf.stack([*signals, tf.ones_like(signals.chance)], axis=-1)

    def chance(part: str) -> tf.Tensor:
        weights = [rule[part].get(signal, 0.0) for signal in (*Signals._fields, "bias")]
        return tf.sigmoid(tf.reduce_sum(values * weights, axis=-1))

    is_alone = signals.is_alone > 0
    has_name = is_alone | (signals.is_made_exact > 0)
    return Odds(
        chance("scene"),
        tf.where(is_alone, chance("name_for_scene"), chance("sentence_for_scene")),
        tf.where(has_name, chance("name_for_thing"), chance("sentence_for_thing")),
    )
