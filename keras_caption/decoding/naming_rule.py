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
from collections.abc import Mapping
from importlib import resources
from typing import NamedTuple

import tensorflow as tf

from keras_caption.decoding.recognition import Look

Rule = dict[str, dict[str, float]]  # for each part, the weight of each signal, and "bias"


class Signals(NamedTuple):
    """What the rule knows of a caption, beside its photo's `Look`. Each is `[images, captions]`.

    A caption's subject is the name that was put into it, or else the likeliest of its nouns.
    """

    nearness: tf.Tensor  # the cosine of its photo to the nearest group of training photos
    fluency: tf.Tensor  # the mean log-probability of the decoder's best sentence
    chance: tf.Tensor  # the log-odds of its subject, among all names
    breadth: tf.Tensor  # the logarithm of the number of names that its subject covers
    noun_evidence: tf.Tensor  # for the noun that matches best, in the sentence that it came from
    unseen: tf.Tensor  # how many of that sentence's nouns cannot be seen in the photo
    lag: tf.Tensor  # how far that sentence's score is behind the best one's
    is_made_exact: tf.Tensor  # 1 for a sentence with a name in the place of a noun
    is_alone: tf.Tensor  # 1 for a name without a sentence
    says_medium: tf.Tensor  # 1 for "a drawing of" and the like


class Odds(NamedTuple):
    """Probabilities `[images, captions]`, or `[images, 1]` for the first."""

    scene: tf.Tensor
    right_for_scene: tf.Tensor
    right_for_thing: tf.Tensor

    def right(self, worth_for_thing: tf.Tensor | float = 1.0) -> tf.Tensor:
        for_thing = (1 - self.scene) * self.right_for_thing * worth_for_thing
        return self.scene * self.right_for_scene + for_thing


@functools.cache
def fitted_rule() -> Rule:
    return json.loads((resources.files(__package__) / "naming_rule.json").read_text())


def scene_chance(look: Look) -> tf.Tensor:
    return _chance("scene", look._asdict())


def odds_of(look: Look, signals: Signals) -> Odds:
    chance = functools.partial(_chance, signals=look._asdict() | signals._asdict())
    is_alone = signals.is_alone > 0
    has_name = is_alone | (signals.is_made_exact > 0)
    return Odds(
        scene_chance(look),
        tf.where(is_alone, chance("name_for_scene"), chance("sentence_for_scene")),
        tf.where(has_name, chance("name_for_thing"), chance("sentence_for_thing")),
    )


def log_odds(chances: tf.Tensor, doubt: float = 0.02) -> tf.Tensor:
    return tf.math.log((chances + doubt) / (1 + doubt - chances))


def _chance(part: str, signals: Mapping[str, tf.Tensor]) -> tf.Tensor:
    known = {**signals, "bias": 1.0}
    return tf.sigmoid(sum(weight * known[name] for name, weight in fitted_rule()[part].items()))
