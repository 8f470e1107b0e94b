import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_caption.layers.active_lanes import ActiveLanes
from keras_caption.layers.cells import FusedLSTMCell
from keras_caption.layers.noise import Noise, dropout
from keras_caption.layers.words import Words


def normal(*shape, seed=0):
    return tf.random.stateless_normal(shape, [seed, 0])


def test_the_cell_is_keras_lstm():
    cell, reference = FusedLSTMCell(3, 4), keras.layers.LSTMCell(4)
    reference.build((None, 3))
    kernel, bias = cell.get_weights()
    reference.set_weights([kernel[:3], kernel[3:], bias])
    inputs, state = normal(2, 1, 3), (normal(2, 1, 4, seed=1), normal(2, 1, 4, seed=2))
    _, expected = reference(inputs[:, 0], [part[:, 0] for part in state])
    np.testing.assert_allclose(np.squeeze(cell([inputs], state)), expected, atol=1e-6)


def test_skipping_lanes_does_not_change_the_others():
    cell, offset = FusedLSTMCell(3, 4), normal(2, 16)
    inputs, state = [normal(2, 3, 3)], (normal(2, 3, 4, seed=1), normal(2, 3, 4, seed=2))
    mask = np.array([[1, 0, 1], [0, 1, 0]])
    with ActiveLanes(tf.constant(mask == 1)).in_use():
        some = cell(inputs, state, offset)
    np.testing.assert_allclose(some, cell(inputs, state, offset) * mask[..., None], atol=1e-6)


@pytest.mark.parametrize("tied", [True, False])
def test_the_smoothed_loss_and_its_gradients_are_keras(tied):
    words, outputs, targets = Words(9, 4, tied), 5 * normal(6, 4), tf.range(6)
    words.bias.assign(normal(9))
    sources, weights = [outputs, words.kernel.value, words.bias.value], normal(6, seed=3)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(outputs)
        loss, smoothing = words.cross_entropy(outputs, targets)
        ours = weights * (loss + 0.1 * smoothing)
        theirs = weights * keras.losses.categorical_crossentropy(
            tf.one_hot(targets, 9), words.logits(outputs), from_logits=True, label_smoothing=0.1
        )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    for pair in zip(tape.gradient(ours, sources), tape.gradient(theirs, sources), strict=True):
        np.testing.assert_allclose(*map(tf.convert_to_tensor, pair), atol=1e-5)


def test_dropout_keeps_the_mean_and_draws_anew_each_time():
    noise = Noise(tf.constant([0, 0]))
    masks = [dropout(tf.ones([201, 199]), 0.3, n).numpy() for n in (noise, noise, noise.at(1))]
    assert np.mean(masks[0] == 0) == pytest.approx(0.3, abs=0.01)
    assert np.mean(masks[0]) == pytest.approx(1, abs=0.02)
    assert len({mask.tobytes() for mask in masks}) == 3


def test_a_small_dropout_rate_is_not_rounded():
    dropped = dropout(tf.ones([1000, 1000]), 0.001, Noise(tf.constant([0, 0]))) == 0
    assert np.mean(dropped) == pytest.approx(0.001, rel=0.15)
