"""The LSTM cell of every recurrent decoder."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.layers.active_lanes import active_lanes
from keras_caption.layers.linear import Linear

LSTMState = tuple[tf.Tensor, tf.Tensor]


class FusedLSTMCell(keras.Layer):
    """All four gates, from all inputs and the state, in one matrix product.

    The state is (output, memory), each `[images, lanes, units]`.
    """

    def __init__(self, inputs: int, units: int, **kwargs: Any):
        super().__init__(**kwargs)
        self.units = units
        self.gates = Linear(inputs + units, 4 * units)
        # Input, forget, candidate, output: the forget gate starts open.
        self.gates.bias.assign(np.repeat([0.0, 1.0, 0.0, 0.0], units))
        self.built = True

    def call(
        self,
        inputs: list[tf.Tensor],
        state: LSTMState,
        gate_offset: tf.Tensor | None = None,
    ) -> LSTMState:
        """One step. `gate_offset` `[images, 4 * units]` is an input that never changes."""
        output, memory = state
        joined = tf.concat([*inputs, output], axis=-1)
        active = active_lanes(joined)
        if active is None:
            gates = self.gates(joined)
            return _update(
                gates if gate_offset is None else gates + tf.expand_dims(gate_offset, 1), memory
            )
        gates = active.product(self.gates, joined)
        if gate_offset is not None:
            gates += tf.gather_nd(gate_offset, active.pairs[:, :1])
        updated = _update(gates, tf.gather_nd(memory, active.pairs))
        output, memory = (active.spread(part, memory) for part in updated)
        return output, memory

    def zero_state(self, images: tf.Tensor | int, lanes: int) -> LSTMState:
        zeros = tf.zeros([images, lanes, self.units], self.compute_dtype)
        return zeros, zeros


def _update(gates: tf.Tensor, memory: tf.Tensor) -> LSTMState:
    write, keep, candidate, show = tf.split(gates, 4, axis=-1)
    memory = tf.sigmoid(keep) * memory + tf.sigmoid(write) * tf.tanh(candidate)
    return tf.sigmoid(show) * tf.tanh(memory), memory
