import dataclasses
import functools

import keras
import keras_hub
import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.cli.main import main
from keras_caption.encoders import siglip_merging
from keras_caption.encoders.registry import ENCODERS
from keras_caption.encoders.token_merging import Tokens, merged
from keras_caption.export import runtime
from tests import support

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
summary = functools.partial(siglip_merging.summary, merges=(5, 3))


def tiny_siglip(spec, pretrained):
    tower = keras_hub.models.SigLIPVisionEncoder(8, 16, 2, 2, 24, image_shape=(32, 32, 3))
    random = np.random.default_rng(0)
    for weight in tower.trainable_weights:
        weight.assign(random.normal(size=weight.shape) / 3)
    return keras.Model(tower.inputs[0], tower.output)


@pytest.mark.parametrize("seed", range(3))
def test_the_closest_tokens_merge_and_nothing_is_lost(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(9, 16)).astype(np.float32)
    sizes = random.integers(1, 4, (9, 1)).astype(np.float32)
    values[2] = values[8] = values[5]
    after = merged(Tokens(values, sizes), tf.constant(values), 2)
    kept = [0, 1, 3, 4, 5, 6, 7]
    order, expected = np.argsort(after.values[:, 0]), np.argsort(values[kept, 0])
    sizes[5] += sizes[2] + sizes[8]
    np.testing.assert_allclose(after.values.numpy()[order], values[kept][expected], atol=1e-5)
    np.testing.assert_array_equal(after.sizes.numpy()[order], sizes[kept][expected])


def test_it_is_keras_hubs_tower_where_only_equal_tokens_merge():
    network, scaled = tiny_siglip(None, True), (PIXELS / 127.5 - 1).astype(np.float32)
    found = siglip_merging.summary(network, scaled, (0, 0))
    np.testing.assert_allclose(found, network(scaled), atol=1e-4)
    positions = network.layers[1].position_embedding.embeddings
    positions.assign(0 * positions)
    scaled[:, 8:] = 0.5
    np.testing.assert_allclose(summary(network, scaled), network(scaled), atol=1e-4)


def test_an_export_merges_on_request_and_only_where_it_can(monkeypatch, tmp_path):
    parts = {"builder": f"{__name__}:tiny_siglip", "merging": f"{__name__}:summary"}
    monkeypatch.setitem(ENCODERS, "merging", dataclasses.replace(ENCODERS["tiny"], **parts))
    vocabulary = kc.Vocabulary(["a", "ball"])
    model = support.tiny_model("nic", vocabulary, encoder="merging", grid_size=0)
    model.save(tmp_path / "model.keras")
    command = ["export", "--model", str(tmp_path / "model.keras"), "--format", "tflite"]
    assert main([*command, "--merge-tokens", "--out", str(tmp_path / "device")]) == 0
    found = runtime.Captioner(tmp_path / "device").encode(PIXELS[0])
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))
    kc.caption_library(support.ROOT / "samples", tmp_path / "model.keras", fast=True)
    (fast,) = tmp_path.glob("cache/fast/*/bundle")
    assert runtime.Captioner(fast).metadata["merges_tokens"]
    np.testing.assert_allclose(found, model.encoder.with_merged_tokens(PIXELS)[0], atol=1e-4)
    assert np.abs(found - model.encoder.encode(PIXELS)[0]).max() > 1e-3
    with pytest.raises(kc.CaptionError, match="siglip-base's summary"):
        support.tiny_model("nic", vocabulary).export(tmp_path / "x", "tflite", merge_tokens=True)
    with pytest.raises(kc.CaptionError, match="can merge tokens"):
        model.export(tmp_path / "served", merge_tokens=True)
