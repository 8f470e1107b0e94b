"""Banks of names that are small enough to reason about."""

import numpy as np

from keras_caption.layers.memory import directions
from keras_caption.layers.name_bank import Cue, Name, NameBank
from tests import support

NAMES = [
    Name("dog", "a", "mammal"),
    Name("beagle", "a", "mammal", ["dog"]),
    Name("Afghan hound", "an", "mammal", ["dog"]),
    Name("black wolf", "a", "mammal", ["dog"]),
    Name("starfish", "a", "swimmer"),
    Name("broccoli", "", "food"),
    Name("gorilla", "a", "primate"),
    Name("person", "a", "person"),
    Name("chart", "a", "page"),
]
KEYWORDS_ONLY = [Name("painting", "a", "sight", texts=0), Name("beach", "a", "sight", texts=0)]
CUES = [
    Cue("a painting", "medium", "", 0.02),
    Cue("a person with", "holder", "mammal", 0.02),
    Cue("on the sand", "setting", "swimmer", 0.02),
    Cue("in the snow", "setting", "mammal", 0.02),
    Cue("beach", "place", "", 0.02),
]
AXES = [*(name.plain for name in NAMES), *(cue.text for cue in CUES), "spare", "background"]


def bank_along(axes):
    """Each name and cue has its own row of `axes`, in the order of `AXES`."""
    axes = np.float32(axes)
    zeros, nothing = np.zeros(axes.shape[1], np.float32), np.zeros(0, np.float32)
    rows, basis = np.zeros((0, len(zeros)), np.int8), np.zeros((len(zeros), 1), np.float32)
    cues = axes[len(NAMES) : len(NAMES) + len(CUES)]
    empty = NameBank([], rows, nothing, nothing, basis, zeros, zeros, CUES, cues, cues[:0])
    return empty.with_names([*NAMES, *KEYWORDS_ONLY], axes[: len(NAMES)], np.zeros(len(NAMES)))


def photo(**cosines):
    """The summary with these cosines to the axes of `bank_along(np.eye(16))`."""
    summary = np.zeros(len(AXES), np.float32)
    for axis, cosine in cosines.items():
        summary[AXES.index(axis.replace("_", " "))] = cosine
    summary[-1] = np.sqrt(1 - summary @ summary)
    return summary


def remembering(model, photos):
    """A copy that remembers each of the few test photos as if it were a group of many."""
    copy = support.copy_of(model)
    copy.memory.store(directions(model.standardize(support.features_of(model, *photos))).numpy())
    return copy


def embed(text, texts):
    """In place of a text tower."""
    return np.stack([np.random.default_rng(len(each)).normal(size=16) / 400 for each in texts])
