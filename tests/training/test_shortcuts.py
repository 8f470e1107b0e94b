"""The fast paths of a training step against the plain arithmetic that they stand for."""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.layers import fusion
from keras_caption.layers.active_lanes import ActiveLanes
from keras_caption.layers.attention import weighted_sum
from keras_caption.layers.cells import FusedLSTMCell
from keras_caption.layers.features import Features
from keras_caption.models.show_and_tell import ShowAndTellDecoder
from keras_caption.text.tokens import END, PAD
from keras_caption.training.teacher_forcing import token_losses
from tests import support

VOCABULARY = kc.Vocabulary(["a", "b", "c"])
TOKENS = [
    [[4, 5, 6, END, PAD], [5, END, PAD, PAD, PAD]],
    [[6, 6, END, PAD, PAD], [PAD] * 5],
]
FEATURES = np.random.default_rng(0).normal(size=(2, 5, 16)).astype("float32")


class Unusual(ShowAndTellDecoder):
    """Uses its cell twice in a step, once more in an inner loop, and a second cell only to read."""

    def __init__(self, sizes):
        super().__init__(sizes)
        self.reader = FusedLSTMCell(sizes.units, sizes.units)

    def read(self, features, noise):
        state = super().read(features, noise)["state"]
        return {"state": self.reader([state[0]], state)}

    def step(self, embedded, context, state, noise):
        state = self.cell([embedded], self.cell([embedded], state))
        _, state = tf.while_loop(
            lambda turn, _: turn < 2,
            lambda turn, state: (turn + 1, self.cell([embedded], state)),
            (0, state),
        )
        return state[0], state, {}


DECODERS = {
    "soft": lambda: support.tiny_model("soft", VOCABULARY).decoders[0],
    "blstm": lambda: support.tiny_model("blstm", VOCABULARY).decoders[0],
    "transformer": lambda: support.tiny_model("transformer", VOCABULARY).decoders[0],
    "no grid": lambda: support.tiny_model("transformer", VOCABULARY, grid_size=0).decoders[0],
    "unusual": lambda: Unusual(support.tiny_model("nic", VOCABULARY).decoders[0].sizes),
}


@pytest.mark.parametrize("kind", DECODERS)
def test_skipped_lanes_deferred_gradients_and_fusion_change_no_gradient(kind, monkeypatch):
    monkeypatch.setattr(fusion, "MIN_VALUES", 1)
    decoder = DECODERS[kind]()
    variables = [variable.value for variable in decoder.trainable_variables]

    @tf.function(autograph=False)
    def gradients(plain):
        with tf.GradientTape() as tape:
            context = decoder.read(
                Features.unpack(tf.constant(FEATURES[:, : 1 + decoder.sizes.locations])), None
            )
            losses = token_losses(decoder, context, tf.constant(TOKENS), static_shapes=plain)
        return list(map(tf.convert_to_tensor, tape.gradient(losses.cross_entropy, variables)))

    for fast, plain in zip(gradients(False), gradients(True), strict=True):
        assert np.any(plain)
        np.testing.assert_allclose(fast, plain, atol=1e-5)


@pytest.mark.parametrize(("locations", "scale"), [(49, 0.5), (17, 10.0)])
def test_fused_attention_scores_are_the_papers_also_where_tanh_saturates(locations, scale):
    random = np.random.default_rng(0)
    shapes = (2, locations, 8), (2, 3, 8), (8,), (2, 3, locations)
    keys, queries, u, upstream = (random.normal(size=shape).astype("float32") for shape in shapes)
    keys[0, 0, :2] = 1e4, -1e4
    arguments = list(map(tf.constant, (scale * keys, scale * queries, u)))

    def with_gradients(scores):
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            logits = scores(*arguments)
        return logits, *tape.gradient(logits, arguments, tf.constant(upstream))

    plain = with_gradients(lambda k, q, u: tf.linalg.matvec(tf.tanh(k[:, None] + q[:, :, None]), u))
    for fast, expected in zip(with_gradients(fusion.additive_scores), plain, strict=True):
        np.testing.assert_allclose(fast, expected, atol=5e-5)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@pytest.mark.slow
def test_fused_training_follows_plain_training(policy, ball_data, monkeypatch):
    def losses(min_values):
        monkeypatch.setattr(fusion, "MIN_VALUES", min_values)
        keras.config.set_dtype_policy(policy)
        try:
            model = support.tiny_model("soft", ball_data.vocabulary)
            model.compile(learning_rate=0.02)
        finally:
            keras.config.set_dtype_policy("float32")
        dataset = ball_data.dataset("train", model, batch_size=3)
        return model.fit(dataset, epochs=3, verbose=0).history["loss"]

    with mock.patch.object(fusion, "additive_scores", wraps=fusion.additive_scores) as fused:
        plain = losses(10**9)
        assert not fused.called
        assert losses(1) == pytest.approx(plain, rel=1e-4 if policy == "float32" else 1e-2)
        assert fused.called


@pytest.mark.parametrize(("lanes", "locations"), [(4, 4), (5, 4), (4, 5)])
def test_a_long_sum_is_not_written_out(lanes, locations, monkeypatch):
    monkeypatch.setattr(fusion, "MIN_VALUES", 1)
    monkeypatch.setattr(fusion, "MAX_TERMS", 4)
    with (
        mock.patch.object(fusion, "small_products") as fused,
        ActiveLanes(tf.ones([1, lanes], tf.bool)).in_use(),
    ):
        weighted_sum(tf.ones([1, lanes, locations]), tf.ones([1, locations, 2]))
    assert fused.called == (lanes == locations)
