import dataclasses

import keras
import numpy as np
import pytest

import keras_caption as kc
from keras_caption.encoders import networks
from keras_caption.encoders.backbone import Layout, NamedBackbone
from keras_caption.encoders.registry import ENCODERS
from keras_caption.workflows import training
from tests import support

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "preprocess"),
    [
        ("vgg19", keras.applications.vgg19.preprocess_input),
        ("inception-v3", keras.applications.inception_v3.preprocess_input),
        ("mobilenet-v3", lambda pixels: pixels / 127.5 - 1),
    ],
)
def test_keras_encoders_get_keras_preprocessing_and_give_the_stated_grid(name, preprocess):
    spec, scaled = ENCODERS[name], NamedBackbone(name).preprocessing(PIXELS)
    network = networks.build(spec, pretrained=False)
    assert network.output.shape[1:] == (spec.native_grid, spec.native_grid, spec.channels)
    np.testing.assert_allclose(scaled, preprocess(PIXELS.astype(np.float32)), atol=1e-4)


@pytest.mark.parametrize(("rows", "columns", "side"), [(16, 16, 7), (7, 7, 1), (8, 5, 3)])
def test_pooling_averages_by_area(rows, columns, side):
    grid = np.random.default_rng(0).normal(size=(rows, columns)).astype(np.float32)
    enlarged = np.kron(grid, np.ones((side, side)))
    expected = enlarged.reshape(side, rows, side, columns).mean(axis=(1, 3))
    output = keras.ops.convert_to_tensor(grid[None, :, :, None])
    packed = Layout.of_output(output.shape[1:], None).pack(output, side)
    np.testing.assert_allclose(packed[0, :, 0], [grid.mean(), *expected.ravel()], atol=1e-5)


def test_an_encoder_without_a_grid_trains_an_architecture_that_needs_none(ball_data, monkeypatch):
    spec = ENCODERS["dinov2-small-summary"]
    monkeypatch.setitem(ENCODERS, "bare", dataclasses.replace(spec, builder="never:built"))
    model = training._new_model(ball_data, training.Plan(model={"encoder": "bare"}))  # noqa: SLF001
    assert (model.architecture, model.encoder.feature_shape) == ("transformer", (1, 768))


def moved_bias(spec, pretrained):
    network = support.tiny_network(spec, pretrained)
    network.layers[1].bias.assign_add(np.full(16, 0.1, np.float32))
    return network


def moved_statistics(spec, pretrained):
    network = support.tiny_network(spec, pretrained)
    network.layers[2].moving_mean.assign_add(np.full(16, 0.1, np.float32))
    return network


@pytest.mark.parametrize(
    "change",
    [
        {"builder": f"{__name__}:moved_bias"},
        {"builder": f"{__name__}:moved_statistics"},
        {"mean": (0.0, 0.0, 0.0)},
        {"bgr": True},
    ],
)
def test_any_other_encoder_than_the_models_is_refused(change, trained, tmp_path, monkeypatch):
    trained("nic").save(tmp_path / "model.keras")
    monkeypatch.setitem(ENCODERS, "tiny", dataclasses.replace(ENCODERS["tiny"], **change))
    with pytest.raises(kc.CaptionError, match="not those the model was trained with"):
        kc.load(tmp_path).caption(PIXELS[0])


def test_a_file_of_format_1_still_checks_its_encoders_kernels(monkeypatch):
    untrained = dataclasses.replace(ENCODERS["tiny"], builder=f"{__name__}:other_kernels")
    monkeypatch.setitem(ENCODERS, "tiny", untrained)
    with pytest.raises(kc.CaptionError, match="not those the model was trained with"):
        kc.load(support.FIXTURES / "models-v1" / "soft.keras").caption(PIXELS[0])


def other_kernels(spec, pretrained):
    return support.tiny_network(spec, pretrained=False)


def test_unknown_names_and_grids_are_refused():
    with pytest.raises(kc.CaptionError, match="resnet18"):
        kc.Encoder("resnet19")
    with pytest.raises(kc.CaptionError, match="between 0 and 7"):
        kc.Encoder("resnet18", grid_size=8)
    with pytest.raises(kc.CaptionError, match="its own preprocessing"):
        kc.Encoder("resnet18", std=(1, 2, 3))
