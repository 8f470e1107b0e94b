"""BLSTM-S: a forward and a backward decoder (Wang et al. 2016), with scheduled sampling."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from keras_caption.layers.cells import FusedLSTMCell, LSTMState
from keras_caption.layers.decoder import Context, Decoder, Extras, Sizes
from keras_caption.layers.features import Features
from keras_caption.layers.linear import Linear
from keras_caption.layers.noise import Noise
from keras_caption.layers.shapes import shape_of
from keras_caption.models.captioner import Captioner
from keras_caption.training.schedules import ScheduledSampling

State = tuple[LSTMState, LSTMState]


class TwoLayerDecoder(Decoder):
    """A text LSTM, then a multimodal LSTM that sees the image at every step."""

    def __init__(self, sizes: Sizes, backward: bool):
        super().__init__(sizes, backward)
        self.image = Linear(sizes.vector, sizes.embedding)
        self.image_gates = Linear(sizes.embedding, 4 * sizes.units, use_bias=False)
        self.text_cell = FusedLSTMCell(sizes.embedding, sizes.units)
        self.multimodal_cell = FusedLSTMCell(sizes.units, sizes.units)
        self.to_words = Linear(2 * sizes.units, sizes.embedding)

    def read(self, features: Features, noise: Noise | None) -> Context:
        image = tf.tanh(self.image(self.dropout(features.vector(), noise)))
        return {"gates": self.image_gates(self.dropout(image, noise))}

    def start(self, context: Context, lanes: int, length: Any, noise: Noise | None) -> State:
        empty = self.text_cell.zero_state(shape_of(context["gates"])[0], lanes)
        return empty, empty

    def step(
        self, embedded: tf.Tensor, context: Context, state: State, noise: Noise | None
    ) -> tuple[tf.Tensor, State, Extras]:
        text = self.text_cell([embedded], state[0])
        multimodal = self.multimodal_cell([text[0]], state[1], context["gates"])
        # The output also reads the text LSTM directly, which makes two layers quick to train.
        return tf.concat([text[0], multimodal[0]], axis=-1), (text, multimodal), {}

    def readout(self, hidden: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        return self.to_words(self.dropout(hidden, noise))


@keras.saving.register_keras_serializable("keras_caption")
class BidirectionalLSTM(Captioner):
    """Both directions propose captions, and both judge each. It takes the arguments of `Captioner`.

    Scheduled sampling is on unless `compile` is given `scheduled_sampling=False`.
    """

    architecture = "blstm"
    default_sampling = ScheduledSampling()

    def make_decoders(self, sizes: Sizes) -> list[Decoder]:
        return [TwoLayerDecoder(sizes, backward=False), TwoLayerDecoder(sizes, backward=True)]
