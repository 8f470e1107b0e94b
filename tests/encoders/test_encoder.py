import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_caption import CaptionError
from keras_caption.encoders.encoder import Encoder, _area_pooling

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 299, 299, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "preprocess"),
    [
        ("vgg19", keras.applications.vgg19.preprocess_input),
        ("inception-v3", keras.applications.inception_v3.preprocess_input),
        ("mobilenet-v3", lambda pixels: pixels / 127.5 - 1),
    ],
)
def test_keras_encoders_get_keras_preprocessing_and_give_the_stated_grid(name, preprocess):
    encoder = Encoder(name)
    network, spec = encoder.own_network(), encoder.spec
    assert network.output.shape[1:] == (spec.native_grid, spec.native_grid, spec.channels)
    seen = []

    class Spy:
        input = network.input

        def __call__(self, inputs, training):
            seen.append(tf.nest.flatten(inputs)[0])
            return tf.zeros([1, *network.output.shape[1:]])

    encoder._network = Spy()
    pixels = PIXELS[:, : spec.image_size, : spec.image_size]
    assert encoder(pixels).shape[1:] == encoder.feature_shape
    np.testing.assert_allclose(seen[0], preprocess(pixels.astype(np.float32)), atol=1e-4)


@pytest.mark.parametrize(("source", "target"), [(16, 7), (14, 7), (7, 1), (8, 3)])
def test_pooling_averages_by_area(source, target):
    grid = np.random.default_rng(0).normal(size=(source, source))
    enlarged = np.kron(grid, np.ones((target, target)))
    expected = enlarged.reshape(target, source, target, source).mean(axis=(1, 3))
    np.testing.assert_allclose(_area_pooling(source, target) @ grid.ravel(), expected.ravel(), 1e-4)


def test_other_weights_than_the_models_are_refused():
    with pytest.raises(CaptionError, match="not those the model was trained with"):
        Encoder("tiny", fingerprint="0123456789abcdef").network()


def test_unknown_names_and_grids_are_refused():
    with pytest.raises(CaptionError, match="resnet18"):
        Encoder("resnet19")
    with pytest.raises(CaptionError, match="between 1 and 7"):
        Encoder("resnet18", grid_size=8)
