"""Randomness that depends on a seed alone, so that runs repeat and resume exactly."""

from __future__ import annotations

import tensorflow as tf

_STEP_BITS = 9


class Noise:
    """Hands out a new stateless seed on each use. Outside training, `None` stands in for it."""

    def __init__(self, seed: tf.Tensor):
        self._seed = seed  # int32 [2]; the low 20 bits of the second number are ours to count in
        self._uses = [0]

    def seed(self) -> tf.Tensor:
        self._uses[0] += 1
        return self._seed + [0, self._uses[0] << _STEP_BITS]

    def at(self, time: tf.Tensor | int) -> Noise:
        """For a loop's body, which is traced once but must draw anew at each step."""
        noise = Noise(self._seed + tf.stack([0, time]))
        noise._uses = self._uses
        return noise

    def apart(self) -> Noise:
        """Noise whose uses leave this one's draws as they would have been."""
        return Noise(self._seed + [2**30, self._uses[0] << _STEP_BITS])

    def uniform(self, shape: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self.seed())

    def choose(self, probabilities: tf.Tensor) -> tf.Tensor:
        """An index along the last axis, in proportion to the values, which need not sum to 1."""
        cumulative = tf.cumsum(tf.stop_gradient(tf.cast(probabilities, tf.float32)), axis=-1)
        # In (0, total], so that an entry of probability 0 is never chosen.
        point = (1 - self.uniform(tf.shape(cumulative[..., -1:]))) * cumulative[..., -1:]
        return tf.reduce_sum(tf.cast(cumulative < point, tf.int32), axis=-1)


def dropout(values: tf.Tensor, rate: float, noise: Noise | None) -> tf.Tensor:
    if noise is None or rate == 0:
        return values
    return tf.nn.experimental.stateless_dropout(values, rate, noise.seed())
