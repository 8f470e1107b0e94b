"""What every architecture has to do."""

import json

import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.decoding import forced
from keras_caption.decoding.forced import inputs_and_targets
from keras_caption.decoding.steps import stepper_of
from keras_caption.presets.architectures import ARCHITECTURES
from keras_caption.training.teacher_forcing import token_losses
from tests import support

every_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)


def first_batch(model, data):
    batch = next(iter(data.dataset("train", model, batch_size=8)))
    return model.standardize(batch["features"]), batch["tokens"]


@every_architecture
def test_it_learns_captions_that_differ_only_by_the_picture(architecture, trained, balls):
    assert trained(architecture).caption(list(balls)) == list(balls.values())


@pytest.mark.slow
def test_every_model_gives_the_same_captions_and_scores_in_a_new_process(trained, balls, tmp_path):
    photo = next(iter(balls))
    for architecture in ARCHITECTURES:
        trained(architecture).save(tmp_path / f"{architecture}.keras")
    code = """
import json, sys, keras, keras_caption.models
photo, *files = sys.argv[1:]
print(json.dumps([keras.saving.load_model(file).search(photo)[0] for file in files]))
"""
    files = [tmp_path / f"{architecture}.keras" for architecture in ARCHITECTURES]
    result = support.run(support.python_command(code, photo, *files))
    assert result.returncode == 0, result.stderr
    for architecture, loaded in zip(ARCHITECTURES, json.loads(result.stdout), strict=True):
        expected = trained(architecture).search(photo)[0]
        assert [text for text, _ in loaded] == [caption.text for caption in expected]
        assert [score for _, score in loaded] == pytest.approx([c.score for c in expected], 1e-4)


@every_architecture
def test_no_step_sees_its_own_target_or_a_later_word(architecture, trained, ball_data):
    model = trained(architecture)
    features, tokens = first_batch(model, ball_data)
    for decoder in model.decoders:
        context = decoder.read(features, None)

        def logits(tokens, decoder=decoder, context=context):
            inputs, _ = inputs_and_targets(tokens)
            return decoder.project(decoder.unroll(decoder.embed(inputs), context, None)[0])

        own = decoder.in_own_order(tokens).numpy()
        changed = own.copy()
        changed[:, :, 2:5] = own[:, :, 1:2]
        before, after = logits(own), logits(changed)
        np.testing.assert_array_equal(before[:3], after[:3])
        assert not np.allclose(before[3], after[3])


@every_architecture
def test_training_and_search_compute_the_same_probabilities(architecture, trained, ball_data):
    model = trained(architecture)
    features, tokens = first_batch(model, ball_data)
    tokens = tf.concat([tokens, tf.roll(tokens, 1, axis=0)], axis=1)
    decoder = model.decoders[-1]
    context = decoder.read(features, None)
    state = decoder.start(context, 2, tokens.shape[2], None)
    stepwise = forced.log_probability(stepper_of(decoder, context).step, state, tokens)
    at_once = tf.reduce_sum(token_losses(decoder, context, tokens).cross_entropy, axis=0)
    np.testing.assert_allclose(stepwise, -at_once, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("architecture", ["soft", "blstm", "transformer"])
def test_an_included_word_is_in_every_caption(architecture, trained, balls):
    (captions,) = trained(architecture).search(next(iter(balls)), include="green")
    assert len(captions) == 3
    assert all("green" in caption.text.split() for caption in captions)


@pytest.mark.parametrize("architecture", ["soft", "hard", "transformer"])
def test_attention_has_one_distribution_per_word(architecture, trained, balls):
    photo, caption = next(iter(balls.items()))
    picture = trained(architecture).attention_picture(photo)
    assert picture.caption == caption
    np.testing.assert_allclose(picture.attention.sum(axis=(1, 2)), np.ones(5), rtol=1e-5)


def test_a_model_without_attention_says_so(trained, balls):
    with pytest.raises(kc.CaptionError, match="no attention"):
        trained("nic").attention_picture(next(iter(balls)))
