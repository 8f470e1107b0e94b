import numpy as np
import pytest
import tensorflow as tf
from pycocoevalcap.cider.cider import Cider

import keras_caption as kc
from keras_caption.decoding.sampling import sample
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.decoding.steps import stepper_of
from keras_caption.layers.features import Features
from keras_caption.layers.noise import Noise
from keras_caption.presets.architectures import ARCHITECTURES
from keras_caption.text.tokens import END
from keras_caption.training import self_critical
from keras_caption.training.self_critical import CiderReward
from keras_caption.training.teacher_forcing import token_losses
from tests import support


def random_captions(random, *shape):
    tokens = np.zeros((*shape, 12), np.int32)
    for index in np.ndindex(shape):
        length = random.integers(2, 11)
        tokens[index][: length + 1] = [*random.integers(4, 12, length), END]
    return tokens


def as_text(lanes):
    return [" ".join(str(token) for token in ids if token) for ids in lanes if ids.any()]


def test_the_reward_is_the_reference_scorers_cider_with_the_end_token_as_a_word():
    random = np.random.default_rng(0)
    references, samples = random_captions(random, 30, 3), random_captions(random, 30, 2)
    references[::2, 2] = 0
    samples[:5, 0] = references[:5, 1]
    rewards = CiderReward(np.split(references, 3))(tf.constant(samples), tf.constant(references))
    for lane in range(2):
        _, expected = Cider().compute_score(
            dict(enumerate(map(as_text, references))),
            dict(enumerate(map(as_text, samples[:, lane : lane + 1]))),
        )
        np.testing.assert_allclose(rewards[:, lane], expected, atol=1e-4)


def test_the_loss_gives_each_caption_the_probability_with_which_it_is_drawn(monkeypatch):
    policy, settings = (
        SamplingSettings(0.5, top_k=3),
        SearchSettings(max_length=2, no_repeat_ngram=0),
    )
    monkeypatch.setattr(self_critical, "POLICY", policy)
    (decoder,) = support.tiny_model("nic", kc.Vocabulary(list("abcde"))).decoders
    decoder.words.bias.assign(
        [0, 3, 0, 0.5, 0.4, 0.3, 0.2, 0.1, 0]
    )  # It favours the unknown token.
    context = decoder.read(Features.unpack(tf.random.stateless_normal([1, 5, 16], [0, 0])), None)
    state, noise = decoder.start(context, 20_000, 3, None), Noise(tf.constant([0, 0]))
    drawn = sample(stepper_of(decoder, context).step, state, settings, policy, noise).tokens[0]
    captions, counts = np.unique(drawn, axis=0, return_counts=True)
    criterion = self_critical.policy_criterion(decoder.words, settings.max_length)
    losses = token_losses(decoder, context, tf.constant(captions[None]), criterion=criterion)
    probabilities = np.exp(-np.sum(losses.cross_entropy, axis=0))[0]
    assert probabilities.sum() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(probabilities, counts / counts.sum(), atol=0.01)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.slow
def test_it_raises_the_reward(architecture, trained, ball_data):
    model = support.copy_of(trained(architecture))
    for decoder in model.decoders:  # It now says "red" too often, and so has something to gain.
        habit = 5.6 * (np.array(model.vocabulary.tokens) == "red")
        decoder.words.bias.assign(decoder.words.bias + habit.astype(np.float32))
    model.compile(self_critical=True, learning_rate=0.004)
    dataset = ball_data.dataset("train", model, batch_size=8).repeat(12)
    rewards = model.fit(dataset, epochs=3, verbose=0).history["reward"]
    assert rewards[-1] > rewards[0] + 0.5


def test_it_does_not_go_with_scheduled_sampling(trained):
    with pytest.raises(kc.CaptionError, match="own samples"):
        support.copy_of(trained("nic")).compile(self_critical=True, scheduled_sampling=True)
