import json

import keras
import numpy as np
import pytest
from keras import layers

import keras_caption as kc
from keras_caption.export import runtime
from keras_caption.export.saved_model import served
from tests import support

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)


def backbone(*more, activation="tanh", size=32):
    """To a feature map [4, 4, 16], with the same weights each time."""
    first = layers.Conv2D(16, 8, strides=8, activation=activation)
    network = keras.Sequential([keras.Input((size, size, 3)), layers.Rescaling(1 / 128, -1), first])
    first.set_weights(support.tiny_network(None, pretrained=True).get_weights()[:2])
    for layer in more:
        network.add(layer)
    return network


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.convolution = layers.Conv2D(6, 16, strides=16)

    def call(self, pixels):
        return self.convolution(pixels / 255)


@pytest.mark.parametrize(
    ("network", "options", "shape"),
    [
        (backbone, {}, (17, 16)),
        (backbone, {"grid_size": 0}, (1, 16)),
        (lambda: backbone(size=None), {}, (50, 16)),
        (lambda: backbone(layers.GlobalAveragePooling2D()), {}, (1, 16)),
        (lambda: backbone(layers.Reshape((16, 16))), {}, (17, 16)),
        (lambda: backbone(layers.Reshape((32, 8))), {}, (26, 8)),
        (lambda: backbone(layers.Lambda(lambda values: -values)), {}, (17, 16)),
        (Subclassed, {"image_size": 32}, (5, 6)),
    ],
)
def test_maps_tokens_and_vectors_become_features(network, options, shape):
    encoder = kc.Encoder(network(), **options)
    assert encoder.feature_shape == shape
    assert encoder(PIXELS).shape == (2, *shape)
    np.testing.assert_array_equal(encoder.copy()(PIXELS), encoder(PIXELS))


def test_a_copy_keeps_adapted_statistics_and_computes_in_float32():
    normalization = layers.Normalization()
    normalization.adapt(PIXELS.astype(np.float32))
    mixed = layers.Conv2D(4, 8, strides=8, dtype="mixed_float16")
    encoder = kc.Encoder(keras.Sequential([keras.Input((32, 32, 3)), normalization, mixed]))
    copy = encoder.copy()
    np.testing.assert_allclose(copy(PIXELS), encoder(PIXELS), atol=0.02)
    assert copy.network().layers[-1].compute_dtype == "float32"


def test_a_class_token_is_the_summary_and_scaling_comes_first():
    network = backbone(layers.Reshape((16, 16)), layers.Cropping1D((6, 0)))
    tokens = network((PIXELS[..., ::-1] - np.array([1.0, 2, 3])) / 2)
    encoder = kc.Encoder(network, mean=(1, 2, 3), std=2, bgr=True)
    np.testing.assert_allclose(encoder(PIXELS), tokens, atol=1e-6)
    without = kc.Encoder(network, mean=(1, 2, 3), std=2, bgr=True, class_token=False)
    np.testing.assert_allclose(without(PIXELS)[:, 0], np.mean(tokens, axis=1), atol=1e-6)


def test_the_cache_serves_a_backbone_only_its_own_features(ball_data):
    moved = backbone()
    moved.layers[-1].bias.assign_add(np.full(16, 0.1, np.float32))
    encoders = [
        kc.Encoder(backbone()),
        kc.Encoder(moved),
        kc.Encoder(backbone(activation="relu")),
        kc.Encoder(backbone(layers.Rescaling(2.0))),
        kc.Encoder(backbone(layers.Rescaling(3.0))),
        kc.Encoder(backbone(), bgr=True),
    ]
    assert kc.Encoder(backbone()).fingerprint() == encoders[0].fingerprint()
    for encoder in encoders:
        model = support.tiny_model("nic", ball_data.vocabulary, encoder=encoder)
        (cached,) = ball_data.photos.features("train", model.encoder, 8)
        expected = support.features_of(model, *ball_data.photos.images("train"))
        np.testing.assert_allclose(cached, expected, atol=3e-3)


@pytest.mark.slow
def test_it_trains_fine_tunes_saves_loads_elsewhere_and_exports(ball_data, balls, tmp_path):
    network = backbone(layers.BatchNormalization())
    before = network.get_weights()
    model = support.tiny_model("soft", ball_data.vocabulary, encoder=kc.Encoder(network))
    model.compile(learning_rate=0.02)
    model.fit(ball_data.dataset("train", model, batch_size=8).repeat(150), verbose=0)
    np.testing.assert_array_equal(model.backbone.get_weights()[0], before[0])
    model.compile(learning_rate=1e-3, encoder_learning_rate=1e-4)
    model.fit(ball_data.dataset("train", model), verbose=0)
    assert not np.array_equal(model.backbone.get_weights()[0], before[0])
    assert network.trainable
    np.testing.assert_array_equal(network.get_weights()[0], before[0])

    model.save(tmp_path / "model.keras")
    photo, caption = next(iter(balls.items()))
    result = support.run(support.cli_command("caption", photo, "--model", tmp_path, "--json"))
    assert result.returncode == 0, result.stderr
    expected = model.search(photo)[0][0]
    assert json.loads(result.stdout)["caption"] == expected.text == caption
    assert json.loads(result.stdout)["score"] == pytest.approx(expected.score, abs=1e-4)
    model.export(tmp_path / "served")
    model.export(tmp_path / "device", "tflite")
    with served(tmp_path / "served") as predict:
        assert predict("serving_default", [photo.read_bytes()])["caption"] == [caption.encode()]
    assert runtime.Captioner(tmp_path / "device").caption(photo) == caption


def test_mistakes_are_named(ball_data, tmp_path):
    pixels = keras.Input((32, 32, 3))
    vector = kc.Encoder(backbone(layers.GlobalAveragePooling2D()))
    for cause, call in (
        ("keras.Sequential", lambda: kc.Encoder(layers.Dense(1))),
        ("square", lambda: kc.Encoder(keras.Sequential([keras.Input((8, 9, 3)), layers.ReLU()]))),
        ("one output", lambda: kc.Encoder(keras.Model(pixels, [pixels + 1, pixels + 2]))),
        ("image_size", lambda: kc.Encoder(backbone(layers.Reshape((16, 16))), image_size=64)),
        ("std above 0", lambda: kc.Encoder(backbone(), std=0)),
        ("transformer, nic", lambda: kc.ShowAttendAndTell(ball_data.vocabulary, vector)),
    ):
        with pytest.raises(kc.CaptionError, match=cause):
            call()
    with_code = kc.Encoder(backbone(layers.Lambda(lambda values: -values)))
    kc.ShowAndTell(ball_data.vocabulary, with_code).save(tmp_path / "model.keras")
    with pytest.raises(kc.CaptionError, match="safe_mode=False"):
        kc.load(tmp_path)
