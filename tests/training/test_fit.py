import keras
import numpy as np
import pytest

import keras_caption as kc
from tests import support


@pytest.fixture
def mixed_float16():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


def losses(model, data, repeats=10, epochs=2, **options):
    model.compile(**options)
    dataset = data.dataset("train", model, batch_size=8).repeat(repeats)
    return model.fit(dataset, epochs=epochs, verbose=0).history["loss"]


@pytest.mark.parametrize("architecture", ["hard", "transformer"])
@pytest.mark.slow
def test_mixed_float16_trains_with_loss_scaling(architecture, ball_data, mixed_float16, tmp_path):
    model = support.tiny_model(architecture, ball_data.vocabulary, dropout=0.1)
    first, last = losses(model, ball_data, learning_rate=0.02, scheduled_sampling=True)
    assert last < 0.8 * first
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    model.save(tmp_path / "model.keras")
    keras.config.set_dtype_policy("float32")
    assert int(kc.load(tmp_path).optimizer.iterations) == int(model.optimizer.iterations) > 0


@pytest.mark.slow
def test_xla_gives_the_same_losses(ball_data):
    plain, compiled = (
        losses(support.tiny_model("soft", ball_data.vocabulary), ball_data, 3, jit_compile=jit)
        for jit in (False, True)
    )
    assert compiled == pytest.approx(plain, rel=1e-3)


@pytest.mark.slow
def test_xla_trains_with_all_kinds_of_noise(ball_data):
    model = support.tiny_model("hard", ball_data.vocabulary, dropout=0.1)
    options = {"learning_rate": 0.02, "scheduled_sampling": True, "jit_compile": True}
    first, last = losses(model, ball_data, **options)
    assert last < 0.8 * first


def test_fine_tuning_moves_the_encoder_at_its_own_rate_and_saves_it(
    trained, ball_data, balls, tmp_path
):
    base = trained("nic")
    model, pretrained = support.copy_of(base), base.encoder.network().get_weights()
    options = {"optimizer": keras.optimizers.Adam(1e-2), "encoder_learning_rate": 1e-4}
    losses(model, ball_data, repeats=1, epochs=1, **options)
    kernel, *_, mean, variance = (
        np.abs(new - old).max()
        for new, old in zip(model.backbone.get_weights(), pretrained, strict=True)
    )
    assert kernel == pytest.approx(1e-4, rel=0.02)  # Adam's first step is its rate.
    assert mean == variance == 0
    np.testing.assert_array_equal(base.encoder.network().get_weights()[0], pretrained[0])
    model.save(tmp_path / "model.keras")
    loaded = kc.load(tmp_path)
    np.testing.assert_array_equal(loaded.backbone.get_weights()[0], model.backbone.get_weights()[0])
    assert kc.evaluate(loaded, ball_data, meteor=False)["bleu_1"] > 0.7


def test_fit_names_what_it_needs(trained, ball_data):
    model = support.copy_of(trained("nic"))
    too_early = ball_data.dataset("train", model)
    model.compile(encoder_learning_rate=1e-5)
    for wrong in (too_early, np.zeros(3)):
        with pytest.raises(kc.CaptionError, match="after model.compile"):
            model.fit(wrong)


def test_the_callback_keeps_the_best_model_stops_and_warns(trained, ball_data, tmp_path, caplog):
    model = support.copy_of(trained("nic"))
    model.compile(keras.optimizers.SGD(0.0))

    def blind_after_the_first(epoch, logs):
        if epoch:
            model.decoders[0].image.kernel.assign(np.zeros((32, 32)))

    scores = kc.CaptionScores(ball_data, tmp_path / "best.keras", split="train", patience=2)
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=blind_after_the_first), scores]
    history = model.fit(ball_data.dataset("train", model), epochs=9, callbacks=callbacks, verbose=0)
    assert history.history["val_distinct"] == [1, 1 / 8, 1 / 8]
    assert "8 of 8 images get the same caption" in caplog.text
    model.fit(ball_data.dataset("train", model), initial_epoch=1, epochs=2, callbacks=callbacks)
    for kept in (model, kc.load(tmp_path / "best.keras")):
        assert kc.evaluate(kept, ball_data, meteor=False)["bleu_4"] == pytest.approx(1)


def test_calls_that_would_go_wrong_in_silence_are_refused(trained, ball_data):
    model = support.tiny_model("nic", ball_data.vocabulary)
    model.compile()
    own, foreign = (ball_data.dataset("train", each) for each in (model, trained("nic")))
    for cause, call in (
        ("another model", lambda: model.fit(foreign)),
        ("another model", lambda: model.fit(own, validation_data=foreign)),
        ("batch_size=", lambda: model.fit(own, batch_size=1)),
        (
            "own learning rate",
            lambda: model.fit(own, callbacks=[keras.callbacks.ReduceLROnPlateau()]),
        ),
        ("reorders", lambda: model.predict(own)),
        ("prepare", lambda: kc.evaluate(model, "photos/")),
        ("second phase", lambda: (model.compile(self_critical=True), model.fit(own))),
    ):
        with pytest.raises(kc.CaptionError, match=cause):
            call()


def test_too_few_validation_images_never_stop_a_run(trained, ball_data):
    model = support.copy_of(trained("nic"))
    model.compile()
    watcher = keras.callbacks.EarlyStopping("val_cider", mode="max", patience=9)
    callbacks = [watcher, kc.CaptionScores(ball_data, split="train", max_images=1, patience=1)]
    history = model.fit(ball_data.dataset("train", model), epochs=5, callbacks=callbacks, verbose=0)
    assert history.history["val_cider"] == [0] * 5
    assert watcher.best == 0


def test_a_weight_that_nothing_uses_does_not_stop_training(ball_data):
    model = support.tiny_model("nic", ball_data.vocabulary)
    model.decoders[0].add_weight((2,), "zeros")  # like DINOv2's mask token
    first, last = losses(model, ball_data, learning_rate=0.02)
    assert last < first


def test_weight_decay_reaches_the_default_optimiser_and_is_saved(ball_data, tmp_path):
    model = support.tiny_model("nic", ball_data.vocabulary)
    model.compile(weight_decay=0.0)
    model.save(tmp_path / "model.keras")
    assert kc.load(tmp_path).optimizer.weight_decay == 0
    with pytest.raises(kc.CaptionError, match="Give weight_decay to your optimizer"):
        model.compile("adam", weight_decay=0.3)
