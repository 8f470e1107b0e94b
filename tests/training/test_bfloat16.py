import keras
import numpy as np
import pytest

import keras_caption as kc
from keras_caption.encoders import networks
from keras_caption.training.devices import policy_for
from tests import support


@pytest.fixture
def processor(tmp_path, monkeypatch, graph_rewrites):
    """Its flags decide. Where the real one lacks the instructions, TensorFlow emulates them."""
    monkeypatch.setattr(networks, "_PROCESSOR", tmp_path / "cpuinfo")
    yield lambda flags: (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
    keras.config.set_dtype_policy("float32")


def test_without_the_instructions_it_stays_with_float32(processor, caplog):
    processor("avx2 avx512f f16c")
    assert policy_for("smolvlm", None) == "float32" and not caplog.text
    assert policy_for("soft", True) == "float32" and "no bfloat16" in caplog.text
    processor("avx2 avx512_bf16")
    assert policy_for("smolvlm", None) == "mixed_bfloat16"
    assert policy_for("smolvlm", False) == policy_for("soft", None) == "float32"


@pytest.mark.slow
def test_it_trains_and_encodes_in_bfloat16_and_keeps_those_features_apart(
    processor, ball_data, balls, tmp_path
):
    def features(model):
        return next(ball_data.photos.features("train", model.encoder, 8))

    processor("avx2 avx512_bf16")
    exact = features(support.tiny_model("soft", ball_data.vocabulary))
    keras.config.set_dtype_policy(policy_for("soft", True))
    model = support.tiny_model("soft", ball_data.vocabulary)
    assert 1e-3 < np.abs(features(model) - exact).max() < 0.05
    model.compile(learning_rate=0.02)
    model.fit(ball_data.dataset("train", model, batch_size=8).repeat(150), verbose=0)
    assert not model.pipeline().encoder.in_bfloat16
    model.save(tmp_path / "model.keras", include_optimizer=False)
    keras.config.set_dtype_policy("float32")
    loaded = kc.load(tmp_path)
    np.testing.assert_array_equal(features(loaded), exact)
    assert loaded.caption(list(balls)) == list(balls.values())
