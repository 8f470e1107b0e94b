"""How likely a caption is to be right: a logistic model of a few signals that cost almost nothing.

Only ops that TFLite has built in are used, as Python and both exports run this same code.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import tensorflow as tf

from keras_caption.decoding.rules import IMPOSSIBLE, Beam
from keras_caption.decoding.stage import Candidates, Request
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.layers.memory import PhotoMemory, directions
from keras_caption.text.tokens import END

VERSION = 3
SIGNALS = (
    *("mean_log_probability", "log_probability", "rarity", "familiarity"),
    *("agreement", "rule", "nearness"),
)
_SIGNALS_BY_VERSION = {1: 4, 2: 5}

# Before version 3, familiarity was measured on single photos, and came out this much smaller.
_FORMER_FAMILIARITY = 0.28


def signals(
    candidates: Candidates,
    features: Features,
    length_penalty: float,
    decoder: Decoder,
    memory: PhotoMemory,
) -> tf.Tensor:
    """`[images, lanes, SIGNALS]`, of the decoder's sentences.

    Rare words are improbable even when right, and say more, so their rarity offsets that. The
    output bias stands for each word's frequency. Agreement is how likely a noun is to be the
    photo's subject, and the rule is the naming rule's log-odds. Both are 0 without a bank of names.
    `Hints` puts its own two signals in their places.
    """
    found, notes = candidates.searched, candidates.notes
    if notes:  # The names may have changed their order.
        found = Beam(*(tf.gather(each, notes["lane"], batch_dims=1) for each in found))
    totals, lengths = found.totals_and_lengths(length_penalty)
    rarity = 0.0
    if decoder.words is not None:  # A pretrained language model has no such bias.
        is_word = tf.cast((found.tokens > END) & (found.tokens < decoder.words.size), tf.int32)
        biases = tf.gather(tf.cast(decoder.words.bias, tf.float32), found.tokens * is_word)
        biases *= tf.cast(is_word, tf.float32)
        rarity = -tf.reduce_sum(biases, axis=-1) / tf.maximum(lengths - 1, 1.0)
    measured = [totals / lengths, totals, rarity, memory.familiarity(features)]
    measured += [notes.get("agreement", 0.0), notes.get("log_odds", 0.0), memory.nearness(features)]
    return tf.stack([each + tf.zeros_like(totals) for each in measured], axis=-1)


@dataclasses.dataclass(frozen=True)
class Calibration:
    """What turns the signals into a probability, for one model's weights.

    A decoder is as sure of its words for a blank picture as for a photo. So a few channels of the
    summary, in which such pictures stand out, lower the log-odds once they pass a threshold.
    """

    photos: int  # how many it was fitted on
    weights: tuple[float, ...]  # one for each signal
    bias: float
    blank_channels: tuple[int, ...]
    blank_weights: tuple[float, ...]
    blank_threshold: float
    is_current: bool = True  # After more training it only puts captions in order.

    def with_familiarity_fixed(self, usual: float) -> Calibration:
        """As if every photo had the usual familiarity, as measured before version 3."""
        weights, place = list(self.weights), SIGNALS.index("familiarity")
        bias = self.bias + weights[place] / _FORMER_FAMILIARITY * usual
        weights[place] = 0.0
        return dataclasses.replace(self, weights=tuple(weights), bias=bias)

    def get_config(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self).items()
        return {"version": VERSION, **{k: list(v) if type(v) is tuple else v for k, v in fields}}

    @classmethod
    def from_config(cls, config: dict[str, Any] | None, channels: int) -> Calibration | None:
        if config is None:
            return None
        if isinstance(config, dict) and config.get("version") not in (1, 2, VERSION, None):
            raise CaptionError(
                f"The model's confidence has version {config['version']}, and this keras-caption "
                f"reads up to {VERSION}. Upgrade keras-caption."
            )
        try:
            weights = list(map(float, config["weights"]))
            if config["version"] < VERSION:
                weights += [0.0] * (len(SIGNALS) - _SIGNALS_BY_VERSION[config["version"]])
                weights[SIGNALS.index("familiarity")] *= _FORMER_FAMILIARITY
            read = cls(
                int(config["photos"]),
                tuple(weights),
                float(config["bias"]),
                tuple(map(int, config["blank_channels"])),
                tuple(map(float, config["blank_weights"])),
                float(config["blank_threshold"]),
                bool(config.get("is_current", True)),
            )
        except (LookupError, TypeError, ValueError, OverflowError):
            read = None
        if read is None or not _is_whole(read, channels):
            raise CaptionError("The model's confidence is damaged. Copy the file again.")
        return read


@dataclasses.dataclass(frozen=True)
class Confidence:
    """The stage. A caption with one of a bank's names has the probability that chose it."""

    calibration: Calibration
    decoder: Decoder
    memory: PhotoMemory

    def __call__(self, candidates: Candidates, features: Features, request: Request) -> Candidates:
        fitted, notes, penalty = self.calibration, candidates.notes, request.settings.length_penalty
        measured = signals(candidates, features, penalty, self.decoder, self.memory)
        odds = tf.reduce_sum(measured * fitted.weights, axis=-1) + fitted.bias
        if notes:
            odds = tf.where(notes["has_name"], notes["log_odds"], odds)
        blank = (
            tf.gather(directions(features), fitted.blank_channels, axis=1) * fitted.blank_weights
        )
        odds -= tf.nn.relu(tf.reduce_sum(blank, axis=1, keepdims=True) - fitted.blank_threshold)
        is_found = candidates.scores > IMPOSSIBLE / 2
        return candidates._replace(confidence=tf.where(is_found, tf.sigmoid(odds), 0.0))


def _is_whole(read: Calibration, channels: int) -> bool:
    numbers = (*read.weights, read.bias, *read.blank_weights, read.blank_threshold)
    return (
        len(read.weights) == len(SIGNALS)
        and 0 < len(read.blank_channels) == len(read.blank_weights)
        and all(0 <= channel < channels for channel in read.blank_channels)
        and all(map(math.isfinite, numbers))
    )
