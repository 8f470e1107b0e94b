"""m-RNN (Mao et al. 2015): word, recurrence and image meet in a multimodal layer."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from keras_caption.encoders.encoder import Encoder
from keras_caption.encoders.registry import DEFAULT_ENCODER
from keras_caption.layers.cells import FusedLSTMCell, LSTMState
from keras_caption.layers.decoder import Context, Decoder, Extras, Sizes
from keras_caption.layers.features import Features
from keras_caption.layers.linear import Linear
from keras_caption.layers.noise import Noise
from keras_caption.layers.shapes import shape_of
from keras_caption.models.captioner import Captioner
from keras_caption.text.vocabulary import Vocabulary


def scaled_tanh(values: tf.Tensor) -> tf.Tensor:
    return 1.7159 * tf.tanh(values * (2 / 3))


class MultimodalDecoder(Decoder):
    def __init__(self, sizes: Sizes, multimodal_dim: int):
        super().__init__(sizes)
        self.cell = FusedLSTMCell(sizes.embedding, sizes.units)
        self.image = Linear(sizes.vector, multimodal_dim, use_bias=False)
        self.text = Linear(sizes.embedding + sizes.units, multimodal_dim)
        self.intermediate = Linear(multimodal_dim, sizes.embedding)

    def read(self, features: Features, noise: Noise | None) -> Context:
        image = self.image(self.dropout(features.vector(), noise))
        return {"image": image[:, None]}

    def start(self, context: Context, lanes: int, length: Any, noise: Noise | None) -> LSTMState:
        return self.cell.zero_state(shape_of(context["image"])[0], lanes)

    def step(
        self, embedded: tf.Tensor, context: Context, state: LSTMState, noise: Noise | None
    ) -> tuple[tf.Tensor, LSTMState, Extras]:
        # The image never enters the recurrence.
        state = self.cell([embedded], state)
        return self.text(tf.concat([embedded, state[0]], axis=-1)) + context["image"], state, {}

    def readout(self, hidden: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        multimodal = self.dropout(scaled_tanh(hidden), noise)
        return scaled_tanh(self.intermediate(multimodal))


@keras.saving.register_keras_serializable("keras_caption")
class MultimodalRNN(Captioner):
    """m-RNN with transposed weight sharing, which `tie_output=False` switches off.

    Args:
        multimodal_dim: The width of the multimodal layer.
        **kwargs: See `Captioner`.
    """

    architecture = "mrnn"

    def __init__(
        self,
        vocabulary: Vocabulary,
        encoder: str | Encoder = DEFAULT_ENCODER,
        *,
        multimodal_dim: int = 512,
        **kwargs: Any,
    ):
        super().__init__(vocabulary, encoder, multimodal_dim=multimodal_dim, **kwargs)

    def make_decoders(self, sizes: Sizes, **options: Any) -> list[Decoder]:
        return [MultimodalDecoder(sizes, options["multimodal_dim"])]
