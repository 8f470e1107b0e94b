"""The fast paths of a training step against the plain arithmetic that they stand for."""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.layers import attention, fusion
from keras_caption.tokens import END, PAD
from keras_caption.training import step
from keras_caption.training.teacher_forcing import token_losses
from tests import support

VOCABULARY = kc.Vocabulary(["a", "b", "c"])
TOKENS = [
    [[4, 5, 6, END, PAD], [5, END, PAD, PAD, PAD]],
    [[6, 6, END, PAD, PAD], [PAD] * 5],
]
FEATURES = np.random.default_rng(0).normal(size=(2, 5, 16)).astype("float32")


@pytest.mark.parametrize("architecture", ["soft", "blstm"])
def test_skipped_lanes_deferred_gradients_and_fusion_change_no_gradient(architecture, monkeypatch):
    monkeypatch.setattr(fusion, "MIN_VALUES", 1)
    decoder = support.tiny_model(architecture, VOCABULARY).decoders[0]
    variables = [variable.value for variable in decoder.trainable_variables]

    @tf.function(autograph=False)
    def gradients(plain):
        with tf.GradientTape() as tape:
            context = decoder.read(tf.constant(FEATURES), None)
            losses = token_losses(decoder, context, tf.constant(TOKENS), static_shapes=plain)
        return list(map(tf.convert_to_tensor, tape.gradient(losses.cross_entropy, variables)))

    for fast, plain in zip(gradients(False), gradients(True), strict=True):
        assert np.any(plain)
        np.testing.assert_allclose(fast, plain, atol=1e-5)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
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

    with (
        mock.patch.object(attention, "_fused_scores", wraps=attention._fused_scores) as scores,
        mock.patch.object(step, "fused", wraps=step.fused) as optimizer,
    ):
        plain = losses(10**9)
        assert not scores.called and not optimizer.called
        assert losses(1) == pytest.approx(plain, rel=1e-4 if policy == "float32" else 1e-2)
        assert scores.called
        assert optimizer.called == (policy == "float32")  # Loss scaling wraps the optimiser.
