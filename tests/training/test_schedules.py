import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.layers.features import Features
from keras_caption.layers.noise import Noise
from keras_caption.text.tokens import END
from keras_caption.training.schedules import SCHEDULES
from keras_caption.training.teacher_forcing import _sampling_feed, token_losses
from tests import support

VOCABULARY = kc.Vocabulary("abcdef")


@pytest.mark.parametrize(
    ("schedule", "quarter"), [("linear", 0.84), ("exponential", 0.775), ("inverse-sigmoid", 0.955)]
)
def test_a_schedule_falls_from_one_to_its_final_rate_within_its_span(schedule, quarter):
    sampling = kc.ScheduledSampling(schedule, final_rate=0.36, start=0.2, end=0.6)
    rates = [float(sampling.rate(progress)) for progress in (0.0, 0.2, 0.3, 0.6, 1.0)]
    assert rates == pytest.approx([1, 1, quarter, 0.36, 0.36], abs=1e-3)
    assert schedule in SCHEDULES


@pytest.mark.parametrize("architecture", ["nic", "soft", "hard", "blstm", "mrnn"])
def test_a_rate_of_one_is_teacher_forcing_and_a_lower_one_is_not(architecture):
    decoder = support.tiny_model(architecture, VOCABULARY, dropout=0.3).decoders[-1]
    features = Features.unpack(tf.random.stateless_normal([1, 5, 16], [0, 0]))

    def losses(rate):
        noise, tokens = Noise(tf.constant([0, 0])), tf.constant([[[4, 5, 6, END], [7, END, 0, 0]]])
        context = decoder.read(features, noise)
        return token_losses(decoder, context, tokens, noise, rate).cross_entropy.numpy()

    np.testing.assert_array_equal(losses(1.0), losses(None))
    assert not np.allclose(losses(0.0), losses(None))


@pytest.mark.parametrize("static_shapes", [False, True])
def test_each_token_has_its_own_coin_and_samples_are_words(static_shapes):
    (decoder,) = support.tiny_model("nic", VOCABULARY).decoders
    noise, truth = Noise(tf.constant([0, 0])), tf.zeros([10, 100, 32])
    feed = _sampling_feed(decoder, tf.fill([3, 10, 100], 4), 0.7, noise, static_shapes)
    fed = [feed(tf.constant(time), truth, truth).numpy() for time in (1, 2)]
    first, second = (step.any(axis=-1) for step in fed)
    assert first.mean() == pytest.approx(0.3, abs=0.05)
    assert (first & second).mean() == pytest.approx(0.09, abs=0.04)
    words = decoder.embed(tf.range(END + 1, len(VOCABULARY))).numpy()
    assert {row.tobytes() for row in fed[0][first]} == {row.tobytes() for row in words}
