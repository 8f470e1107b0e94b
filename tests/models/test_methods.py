"""What is particular to each published method."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.decoding import forced
from keras_caption.decoding.steps import stepper_of
from keras_caption.export import runtime
from keras_caption.layers.features import Features
from keras_caption.layers.noise import Noise
from keras_caption.text.tokens import END
from keras_caption.training.teacher_forcing import likelihood_outcome, token_losses
from tests import support

VOCABULARY = kc.Vocabulary("abcdef")
PACKED = tf.random.stateless_normal([1, 5, 16], [0, 0])
FEATURES = Features.unpack(PACKED)


class Scripted(Noise):
    """Picks the given location at each step."""

    def __init__(self, locations, time=0):
        super().__init__(tf.constant([0, 0]))
        self.locations, self.time = locations, time

    def at(self, time):
        return Scripted(self.locations, time)

    def choose(self, probabilities):
        return self.locations[None, :, self.time]


def test_hard_attentions_mean_gradient_is_the_gradient_of_the_expected_loss():
    # The surprise is a mean per word, so a weight of the caption's length makes it a sum.
    model = support.tiny_model("hard", VOCABULARY, reinforce_weight=2.0, entropy_weight=0.0)
    (decoder,) = model.decoders
    decoder.soft_probability = 0.0
    variables = [decoder.attention.score.kernel.value, decoder.location.kernel.value]

    def losses(lanes, noise):
        tokens = tf.tile([[[4, END]]], [1, lanes, 1])
        return token_losses(
            decoder, decoder.read(Features.unpack(3 * PACKED), noise), tokens, noise
        )

    paths = tf.constant(list(itertools.product(range(4), repeat=2)))
    with tf.GradientTape() as tape:
        each = losses(len(paths), Scripted(paths))
        probabilities = tf.exp(tf.reduce_sum(each.extras["log_choice"], axis=0))
        expected_loss = tf.reduce_sum(probabilities * tf.reduce_sum(each.cross_entropy, axis=0))
    assert float(tf.reduce_sum(probabilities)) == pytest.approx(1)
    exact = tape.gradient(expected_loss, variables)
    # The estimator's exact mean, at a baseline far from the loss, which must not bias it.
    decoder.baseline.assign(7.0)
    with tf.GradientTape() as tape:
        each = losses(len(paths), Scripted(paths))
        reinforce = decoder.loss_terms(each.extras, each.cross_entropy, each.mask)["reinforce"]
        surrogate = tf.reduce_sum(each.cross_entropy, axis=0) + reinforce
        mean = tf.reduce_sum(tf.stop_gradient(probabilities) * surrogate)
    for ours, true in zip(tape.gradient(mean, variables), exact, strict=True):
        np.testing.assert_allclose(ours, true, atol=1e-4)
    # And real draws, through the training loss.
    decoder.baseline.assign(expected_loss / 2)
    with tf.GradientTape() as tape:
        drawn = losses(20_000, Noise(tf.constant([1, 0])))
        estimate = likelihood_outcome(decoder, drawn, 0.0, training=True).loss / 20_000
    for ours, true in zip(tape.gradient(estimate, variables), exact, strict=True):
        assert np.linalg.norm(ours - true) < 0.1 * np.linalg.norm(true)


def test_half_of_the_captions_use_the_soft_context_and_get_no_reinforce_term():
    (decoder,) = support.tiny_model("hard", VOCABULARY).decoders
    noise, tokens = Noise(tf.constant([0, 0])), tf.tile([[[4, 5, END]]], [1, 2000, 1])
    choices = token_losses(decoder, decoder.read(FEATURES, noise), tokens, noise).extras
    silent = (choices["log_choice"].numpy() == 0).sum(axis=0)
    assert set(silent.ravel()) == {0, 3}
    assert np.mean(silent == 3) == pytest.approx(0.5, abs=0.04)


def test_the_baseline_follows_the_loss(trained, ball_data):
    model = trained("hard")
    loss = model.evaluate(ball_data.dataset("train", model), verbose=0, return_dict=True)
    assert float(model.decoders[0].baseline) == pytest.approx(loss["cross_entropy"], rel=0.2)


def test_hard_attention_can_decode_from_the_likeliest_location(trained, balls):
    picture = trained("hard").attention_picture(next(iter(balls)), likeliest_location=True)
    assert set(np.unique(picture.attention)) == {0, 1}


def test_the_soft_penalty_is_zero_for_even_attention_and_ignores_padding():
    (decoder,) = support.tiny_model("soft", VOCABULARY, penalty_weight=1.0).decoders
    even, fixed = [0, 1, 2, 3, 0], [0, 0, 0, 0, 1]
    attention = tf.one_hot(np.transpose([even, fixed])[:, None], 4)
    mask = tf.constant([1.0, 1, 1, 1, 0])[:, None, None] * tf.ones([1, 1, 2])
    penalty = decoder.loss_terms({"attention": attention}, mask, mask)["attention_penalty"]
    assert penalty.numpy().tolist() == [[0, 3**2 + 3]]


def test_both_directions_pool_their_beams_and_rank_by_both(trained, balls):
    model, photo = trained("blstm"), next(iter(balls))
    proposed = {
        caption.text
        for direction in ("forward", "backward")
        for caption in model.search(photo, direction=direction)[0]
    }
    features = model.standardize(support.features_of(model, photo))

    def mean_score(text):
        tokens = tf.constant([[[*model.vocabulary.encode([text]).to_list()[0], END]]])
        total = 0.0
        for decoder in model.decoders:
            context = decoder.read(features, None)
            step, state = stepper_of(decoder, context).step, decoder.start(context, 1, None, None)
            total += forced.log_probability(step, state, decoder.in_own_order(tokens))[0, 0]
        return float(total) / 2 / tokens.shape[2] ** model.generator.settings().length_penalty

    expected = sorted(proposed, key=mean_score, reverse=True)[:3]
    (found,) = model.search(photo)
    assert [caption.text for caption in found] == expected
    assert [c.score for c in found] == pytest.approx(list(map(mean_score, expected)), abs=1e-4)


def test_a_one_way_model_refuses_to_write_backward(trained, balls):
    with pytest.raises(kc.CaptionError, match="blstm"):
        trained("nic").caption(next(iter(balls)), direction="backward")


def test_weight_sharing_saves_one_table():
    tied, untied = (support.tiny_model("mrnn", VOCABULARY, tie_output=t) for t in (True, False))
    assert untied.count_params() - tied.count_params() == len(VOCABULARY) * 32


def test_the_image_never_enters_the_m_rnns_recurrence():
    (decoder,) = support.tiny_model("mrnn", VOCABULARY).decoders
    context = decoder.read(Features.unpack(tf.concat([PACKED, -PACKED], axis=0)), None)
    word = decoder.embed(tf.constant([[4], [4]]))
    hidden, state, _ = decoder.step(word, context, decoder.start(context, 1, 1, None), None)
    np.testing.assert_array_equal(state[0][0], state[0][1])
    assert not np.allclose(hidden[0], hidden[1])


@pytest.mark.slow
def test_a_bidirectional_transformer_writes_both_ways_after_saving_and_on_a_device(
    ball_data, balls, tmp_path
):
    model = support.tiny_model("transformer", ball_data.vocabulary, bidirectional=True)
    model.compile(learning_rate=0.02)
    model.fit(ball_data.dataset("train", model, batch_size=8).repeat(150), verbose=0)
    model.save(tmp_path / "model.keras")
    loaded, (photo, caption) = kc.load(tmp_path), next(iter(balls.items()))
    assert loaded.caption(list(balls), direction="backward") == list(balls.values())
    assert loaded.attention_picture(photo).caption == caption
    loaded.export(tmp_path / "device", format="tflite")
    device = runtime.Captioner(tmp_path / "device")
    tokens, _ = device.search(device.encode(device.pixels(photo)))
    assert device.text(tokens[0]) == caption
