"""How likely a caption is to be right: a logistic model of a few signals that cost almost nothing.

Only ops that TFLite has built in are used, as Python and both exports run this same code.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import tensorflow as tf

from keras_caption.decoding.rules import IMPOSSIBLE, Beam
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.layers.memory import PhotoMemory, directions
from keras_caption.text.tokens import END

VERSION = 2  # Version 1 was always current, and had no agreement.
SIGNALS = ("mean_log_probability", "log_probability", "rarity", "familiarity", "agreement")


def signals(
    features: Features,
    found: Beam,
    length_penalty: float,
    decoder: Decoder,
    memory: PhotoMemory,
    agreement: tf.Tensor | float,
) -> tf.Tensor:
    """`[images, lanes, SIGNALS]`.

    Rare words are improbable even when right, and say more, so their rarity offsets that. The
    output bias stands for each word's frequency. Familiarity is how far the nearest of the
    remembered training photos stand out from the rest. The `agreement` of caption and photo
    comes from a bank of names, and is 0 without one.
    """
    totals, lengths = found.totals_and_lengths(length_penalty)
    rarity = 0.0
    if decoder.words is not None:  # A pretrained language model has no such bias.
        is_word = tf.cast((found.tokens > END) & (found.tokens < decoder.words.size), tf.int32)
        biases = tf.gather(tf.cast(decoder.words.bias, tf.float32), found.tokens * is_word)
        biases *= tf.cast(is_word, tf.float32)
        rarity = -tf.reduce_sum(biases, axis=-1) / tf.maximum(lengths - 1, 1.0)
    nearest, spread = memory.likeness(features)
    measured = [totals / lengths, totals, rarity, nearest / spread, agreement]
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

    def log_odds(self, measured: tf.Tensor) -> tf.Tensor:
        """`[images, lanes]`, given the `signals`."""
        return tf.reduce_sum(measured * self.weights, axis=-1) + self.bias

    def confidence(self, features: Features, found: Beam, log_odds: tf.Tensor) -> tf.Tensor:
        """`[images, lanes]`, from 0 to 1. A lane without a caption has 0."""
        telling = tf.gather(directions(features), self.blank_channels, axis=1) * self.blank_weights
        log_odds -= tf.nn.relu(tf.reduce_sum(telling, axis=1, keepdims=True) - self.blank_threshold)
        return tf.where(found.scores > IMPOSSIBLE / 2, tf.sigmoid(log_odds), 0.0)

    def get_config(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self).items()
        return {"version": VERSION, **{k: list(v) if type(v) is tuple else v for k, v in fields}}

    @classmethod
    def from_config(cls, config: dict[str, Any] | None, channels: int) -> Calibration | None:
        if config is None:
            return None
        if isinstance(config, dict) and config.get("version") not in (1, VERSION, None):
            raise CaptionError(
                f"The model's confidence has version {config['version']}, and this keras-caption "
                f"reads up to {VERSION}. Upgrade keras-caption."
            )
        try:
            read = cls(
                int(config["photos"]),
                (*map(float, config["weights"]), *[0.0] * (config["version"] == 1)),
                float(config["bias"]),
                tuple(map(int, config["blank_channels"])),
                tuple(map(float, config["blank_weights"])),
                float(config["blank_threshold"]),
                bool(config.get("is_current", True)),
            )
        except (KeyError, TypeError, ValueError, OverflowError):
            read = None
        if read is None or not _is_whole(read, channels):
            raise CaptionError("The model's confidence is damaged. Copy the file again.")
        return read


def _is_whole(read: Calibration, channels: int) -> bool:
    numbers = (*read.weights, read.bias, *read.blank_weights, read.blank_threshold)
    return (
        len(read.weights) == len(SIGNALS)
        and 0 < len(read.blank_channels) == len(read.blank_weights)
        and all(0 <= channel < channels for channel in read.blank_channels)
        and all(map(math.isfinite, numbers))
    )
