"""The LSTM cell of every recurrent decoder."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.layers.linear import Linear, shape_of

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
        active: tf.Tensor | None = None,
        gate_offset: tf.Tensor | None = None,
    ) -> LSTMState:
        """One step.

        Args:
            active: The (image, lane) pairs to compute; the others become 0. In training, about a
                third of the lanes are past their caption's end.
            gate_offset: `[images, 4 * units]`, an input that is the same at every step.
        """
        output, memory = state
        joined = tf.concat([*inputs, output], axis=-1)
        if active is None:
            offset = None if gate_offset is None else tf.expand_dims(gate_offset, 1)
            return self._update(joined, memory, offset)
        offset = None if gate_offset is None else tf.gather_nd(gate_offset, active[:, :1])
        updated = self._update(tf.gather_nd(joined, active), tf.gather_nd(memory, active), offset)
        output, memory = (tf.scatter_nd(active, part, shape_of(memory)) for part in updated)
        return output, memory

    def _update(self, joined: tf.Tensor, memory: tf.Tensor, offset: tf.Tensor | None) -> LSTMState:
        gates = self.gates(joined) if offset is None else self.gates(joined) + offset
        write, keep, candidate, show = tf.split(gates, 4, axis=-1)
        memory = tf.sigmoid(keep) * memory + tf.sigmoid(write) * tf.tanh(candidate)
        return tf.sigmoid(show) * tf.tanh(memory), memory

    def zero_state(self, images: tf.Tensor | int, lanes: int) -> LSTMState:
        zeros = tf.zeros([images, lanes, self.units], self.compute_dtype)
        return zeros, zeros
