"""Show and Tell (Vinyals et al. 2015): the image enters the LSTM once, before the first word."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.layers.cells import FusedLSTMCell, LSTMState
from keras_caption.layers.decoder import Context, Decoder, Extras, Sizes
from keras_caption.layers.features import Features
from keras_caption.layers.linear import Linear
from keras_caption.layers.noise import Noise
from keras_caption.layers.shapes import shape_of
from keras_caption.models.captioner import Captioner

_HOLD = 3.0  # a gate bias under which a cell keeps its content for a whole caption


class ShowAndTellDecoder(Decoder):
    def __init__(self, sizes: Sizes):
        super().__init__(sizes)
        self.image = Linear(sizes.vector, sizes.embedding)
        self.cell = FusedLSTMCell(sizes.embedding, sizes.units)
        self.to_words = Linear(sizes.units, sizes.embedding)
        # The image has to last, so half of the cells start out shut to words and slow to forget.
        holds = _HOLD * (np.arange(sizes.units) % 2)
        zeros = np.zeros(sizes.units)
        self.cell.gates.bias.assign(np.concatenate([-holds, 1 + holds, zeros, zeros]))
        self._open_to_image = np.concatenate([2 * holds, zeros, zeros, zeros])[None]

    def read(self, features: Features, noise: Noise | None) -> Context:
        image = self.image(self.dropout(features.vector(), noise))
        empty = self.cell.zero_state(shape_of(image)[0], 1)
        opened = tf.constant(self._open_to_image, image.dtype)
        return {"state": self.cell([image[:, None]], empty, opened)}

    def start(self, context: Context, lanes: int, length: Any, noise: Noise | None) -> LSTMState:
        output, memory = context["state"]
        return tf.tile(output, [1, lanes, 1]), tf.tile(memory, [1, lanes, 1])

    def step(
        self, embedded: tf.Tensor, context: Context, state: LSTMState, noise: Noise | None
    ) -> tuple[tf.Tensor, LSTMState, Extras]:
        state = self.cell([embedded], state)
        return state[0], state, {}

    def readout(self, hidden: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        return self.to_words(self.dropout(hidden, noise))


@keras.saving.register_keras_serializable("keras_caption")
class ShowAndTell(Captioner):
    """The neural image captioner, NIC. It takes the arguments of `Captioner`."""

    architecture = "nic"

    def make_decoders(self, sizes: Sizes) -> list[Decoder]:
        return [ShowAndTellDecoder(sizes)]
