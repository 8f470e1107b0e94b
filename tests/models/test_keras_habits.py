import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from tests import support


def test_a_model_just_loaded_predicts_at_any_photo_size(trained, balls, tmp_path):
    trained("nic").save(tmp_path / "model.keras")
    photos = np.stack([keras.utils.img_to_array(keras.utils.load_img(path)) for path in balls])
    for inputs in (photos, list(balls), tf.data.Dataset.from_tensor_slices(photos).batch(4)):
        model = kc.load(tmp_path)
        texts = list(map(model.vocabulary.decode, model.predict(inputs, verbose=0)))
        assert texts == list(balls.values())


def test_train_on_batch_learns(ball_data, balls):
    model = support.tiny_model("mrnn", ball_data.vocabulary)
    model.compile(learning_rate=0.01)
    batch = next(iter(ball_data.dataset("train", model, batch_size=8)))
    losses = [model.train_on_batch(batch, return_dict=True)["loss"] for _ in range(80)]
    assert model.test_on_batch(batch)[0] < losses[0] / 2
    assert model.caption(list(balls)) == list(balls.values())
    with pytest.raises(kc.CaptionError, match="keras_caption.prepare"):
        model.train_on_batch(np.zeros((1, 32, 32, 3)), ["a ball"])


@pytest.mark.parametrize("arguments", [{"metrics": ["accuracy"]}, {"loss": "mse"}])
def test_compile_says_what_to_use_in_place_of_metrics(arguments, trained):
    with pytest.raises(kc.CaptionError, match="CaptionScores"):
        support.copy_of(trained("nic")).compile(**arguments)


def test_the_summary_has_the_encoder_and_shapes(trained, capsys):
    trained("nic").summary()
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "encoder tiny (32, 32, 3) to (5, 16) not stored no" in rows
    assert "decoders/0/cell/gates/kernel (64, 128) 8,192 yes" in rows


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--fast",)])
def test_another_backend_gets_one_message(balls, options):
    command = support.cli_command("caption", next(iter(balls)), *options)
    result = support.run(command, KERAS_BACKEND="jax")
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert "KERAS_BACKEND=tensorflow" in message


def test_only_adapt_and_fit_change_weights(ball_data, tmp_path):
    def weights():
        return b"".join(weight.tobytes() for weight in model.get_weights())

    model = support.tiny_model("nic", ball_data.vocabulary)
    model.compile()
    new = weights()
    dataset = ball_data.dataset("train", model)
    assert weights() == new
    model.adapt(dataset.prefetch(1))
    assert weights() != new
    seen = []

    def save(epoch, logs):
        seen.append(weights())
        model.save(tmp_path / "model.keras")
        seen.append(weights())

    model.fit(dataset, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=save)], verbose=0)
    assert seen == [weights()] * 2


def test_a_file_saved_in_the_first_epoch_can_learn(ball_data, tmp_path):
    model, steps = support.tiny_model("nic", ball_data.vocabulary), itertools.count()
    model.compile()
    save = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: next(steps) or model.save(tmp_path / "model.keras")
    )
    model.fit(ball_data.dataset("train", model), callbacks=[save], verbose=0)
    assert kc.load(tmp_path).learn(ball_data, "red").metadata["learned_words"] == ["red"]


@pytest.mark.slow
def test_a_derived_or_mixed_data_set_keeps_its_origin(ball_data, trained, tmp_path):
    other = kc.prepare(support.FIXTURES / "prepared-v1")

    def fit(derive):
        model = support.tiny_model("nic", ball_data.vocabulary)
        model.compile()
        own, others = (data.dataset("train", model, batch_size=4) for data in (ball_data, other))
        foreign = ball_data.dataset("train", trained("nic"), batch_size=4)
        model.fit(derive(own, others, foreign), callbacks=[kc.Checkpoint(tmp_path)], verbose=0)
        return model

    assert fit(lambda own, *_: own.prefetch(1)).metadata["trained_on"]["images"] == 8
    for cause, derive in (
        ("the data was", lambda own, others, _: others.prefetch(1)),
        ("the data was", lambda own, others, _: own.concatenate(others)),
        ("number of batches was 2 and is now 1", lambda own, *_: own.take(1)),
        ("another model", lambda own, _, foreign: foreign.take(1)),
        ("another model", lambda own, _, it: tf.data.Dataset.sample_from_datasets([own, it])),
    ):
        with pytest.raises(kc.CaptionError, match=cause):
            fit(derive)


def test_only_the_photos_that_were_read_are_recorded(ball_data):
    model = support.tiny_model("mrnn", ball_data.vocabulary)
    model.compile()
    dataset = ball_data.dataset("train", model, batch_size=3)
    digests = list(ball_data.photos.digests("train"))
    captions = [entry.captions[0] for entry in ball_data.photos.entries("train")]
    first = dataset.take(1).cache()
    model.fit(first, verbose=0)
    (batch,) = first
    read = {model.vocabulary.decode(row[0]) for row in batch["tokens"].numpy()}
    record = model.config.training_record
    assert record.has_digests(digests).tolist() == [caption in read for caption in captions]
    assert record.has_captions(captions).sum() == model.metadata["trained_on"]["images"] == 3
    model.fit(dataset, verbose=0)
    assert model.config.training_record.has_digests(digests).all()
    assert model.generator.doubled == set()


@pytest.mark.parametrize("name", ["class_weight", "sample_weight", "y"])
def test_fit_refuses_targets_and_weights_of_its_own(name, ball_data):
    model = support.tiny_model("nic", ball_data.vocabulary)
    model.compile()
    with pytest.raises(kc.CaptionError, match=f"Leave {name} out"):
        model.fit(ball_data.dataset("train", model), **{name: {0: 2.0}})


@pytest.mark.parametrize("name", ["model.weights.h5", "model.keras"])
def test_a_fresh_model_writes_the_same_after_load_weights(name, trained_file, ball_data, tmp_path):
    model, photo = kc.load(trained_file("mrnn")), support.draw_ball((130, 40, 130), (9, 9, 9))
    model.set_search_defaults(beam_width=7)
    (model.save if name.endswith("keras") else model.save_weights)(tmp_path / name)
    fresh = support.tiny_model("mrnn", ball_data.vocabulary)
    fresh.load_weights(tmp_path / name)
    (got,), (expected,) = fresh.search(photo), model.search(photo)
    assert got == expected and got[0].confidence == expected[0].confidence is not None
    other = support.tiny_model("mrnn", kc.Vocabulary(ball_data.vocabulary.words[::-1]))
    with pytest.raises(kc.CaptionError, match="another vocabulary"):
        other.load_weights(tmp_path / name)
