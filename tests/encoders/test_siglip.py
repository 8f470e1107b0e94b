"""Our towers against KerasHub's, with small random weights."""

import dataclasses
import functools
import sys
from unittest import mock

import keras
import keras_hub
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

import keras_caption as kc
from keras_caption.cli.main import main
from keras_caption.encoders import fingerprint, networks
from keras_caption.encoders.registry import ENCODERS
from keras_caption.encoders.siglip import merging, towers, weights
from keras_caption.encoders.siglip.merging import Tokens, merged
from keras_caption.export import runtime
from tests import support

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
SCALED = (PIXELS / 127.5 - 1).astype(np.float32)
SIZES = towers.Sizes(blocks=2, heads=2, patch=8, pieces=50)
SPEC = dataclasses.replace(
    ENCODERS["tiny"], builder=f"{__name__}:tiny_tower", merging=f"{__name__}:summary"
)
tiny_tower = functools.partial(towers.vision_tower, sizes=SIZES)
summary = functools.partial(merging.summary, merges=(5, 3))


def tensors_of(tower, **named):
    """Makes a KerasHub tower's weights random, and gives them as PyTorch stores them."""
    random = np.random.default_rng(0)
    for weight in tower.trainable_weights:
        weight.assign(random.normal(size=weight.shape) / 3)
    for index, block in enumerate(tower.encoder_layers):
        attention = block.self_attn
        parts = {
            "layer_norm1": block.layer_norm1,
            "layer_norm2": block.layer_norm2,
            "self_attn.q_proj": attention.query_dense,
            "self_attn.k_proj": attention.key_dense,
            "self_attn.v_proj": attention.value_dense,
            "self_attn.out_proj": attention.output_dense,
            "mlp.fc1": block.mlp.fc1,
            "mlp.fc2": block.mlp.fc2,
        }
        named.update({f"encoder.layers.{index}.{name}": layer for name, layer in parts.items()})
    tensors = {
        "embeddings.position_embedding.weight": tower.embedding.position_embedding.embeddings
    }
    for name, layer in named.items():
        weight, bias = layer.get_weights()
        tensors[f"{name}.weight"] = weight.reshape(-1, bias.size).T if weight.ndim > 1 else weight
        tensors[f"{name}.bias"] = bias.ravel()
    return tensors


def vision_tensors(tower):
    head, patches, attention = tower.head, tower.embedding.patch_embedding, tower.head.attention
    named = {
        "post_layernorm": tower.post_layer_norm,
        "head.attention.out_proj": attention.output_dense,
        "head.layernorm": head.layer_norm,
        "head.mlp.fc1": head.mlp.fc1,
        "head.mlp.fc2": head.mlp.fc2,
    }
    tensors = tensors_of(
        tower, q=attention.query_dense, k=attention.key_dense, v=attention.value_dense, **named
    )
    for part in ("weight", "bias"):
        joined = np.concatenate([tensors.pop(f"{name}.{part}") for name in "qkv"])
        tensors[f"head.attention.in_proj_{part}"] = joined
    return tensors | {
        "embeddings.patch_embedding.weight": patches.kernel.numpy().transpose(3, 2, 0, 1),
        "embeddings.patch_embedding.bias": patches.bias,
        "head.probe": head.probe,
    }


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """KerasHub's towers, as earlier releases built them. Ours find their weights as a download."""
    vision = keras_hub.models.SigLIPVisionEncoder(8, 16, 2, 2, 64, image_shape=(32, 32, 3))
    text = keras_hub.models.SigLIPTextEncoder(50, 16, 16, 2, 2, 64, max_sequence_length=64)
    tensors = {
        "vision_model": vision_tensors(vision),
        "text_model": tensors_of(text, final_layer_norm=text.post_layer_norm, head=text.head)
        | {"embeddings.token_embedding.weight": text.embedding.token_embedding.embeddings},
    }
    path = tmp_path_factory.mktemp("siglip") / "model.safetensors"
    flat = {f"{tower}.{k}": v for tower, named in tensors.items() for k, v in named.items()}
    save_file({name: np.asarray(value).copy() for name, value in flat.items()}, path)
    pooled = keras.layers.Reshape((1, 16))(vision.output)
    tokens = keras.layers.Concatenate(axis=1)([pooled, vision.post_layer_norm.output])
    with pytest.MonkeyPatch.context() as patch:
        for name in ("tower_file", "cached_tower"):
            patch.setattr(weights, name, lambda spec, prefix: path)
        patch.setitem(ENCODERS, "small-siglip", SPEC)
        yield {"vision": keras.Model(vision.inputs[0], tokens), "text": text}


def test_both_towers_give_keras_hubs_result(reference):
    expected = reference["vision"](SCALED)
    np.testing.assert_allclose(tiny_tower(SPEC, True)(SCALED), expected, atol=1e-4)
    halved = networks.in_bfloat16(SPEC)(SCALED)
    assert halved.dtype == tf.bfloat16
    np.testing.assert_allclose(tf.cast(halved, tf.float32), expected, atol=0.1)
    ids = np.random.default_rng(0).integers(0, 50, (3, 64), np.int32)
    expected = reference["text"]({"token_ids": ids})
    np.testing.assert_allclose(towers.text_tower(SPEC, SIZES)(ids), expected, atol=1e-4)


def test_weights_that_were_read_ahead_are_not_read_again(reference):
    with mock.patch.object(weights, "safe_open", wraps=weights.safe_open) as opened:
        weights.read_ahead(SPEC)
        ahead = tiny_tower(SPEC, True)
        assert opened.call_count == 1
    np.testing.assert_equal(ahead.get_weights(), tiny_tower(SPEC, True).get_weights())


def test_what_was_stored_with_keras_hubs_tower_still_fits(reference, tmp_path):
    """Files find weights by attribute, checkpoints by name and order, fingerprints by value."""
    theirs, ours = reference["vision"], tiny_tower(SPEC, False)
    theirs.save_weights(tmp_path / "old.weights.h5")
    ours.load_weights(tmp_path / "old.weights.h5")
    np.testing.assert_equal(ours.get_weights(), theirs.get_weights())
    for new, old in zip(ours.weights, theirs.weights, strict=True):
        assert new.name.partition("_")[0] == old.name.partition("_")[0]
        assert (new.dtype, new.trainable) == (old.dtype, old.trainable)
    assert networks.pretrained(SPEC)[1] == fingerprint.weight_sums(theirs)


def test_fine_tuning_gets_keras_hubs_gradients(reference):
    def gradients(tower):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tower(SCALED) ** 2)
        return map(tf.convert_to_tensor, tape.gradient(loss, tower.trainable_weights))

    pairs = zip(gradients(tiny_tower(SPEC, True)), gradients(reference["vision"]), strict=True)
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_tokenizer_needs_no_tensorflow():
    code = "import sys, keras_caption.encoders.siglip.tokenizer; exit('tensorflow' in sys.modules)"
    assert support.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("seed", range(3))
def test_the_closest_tokens_merge_and_nothing_is_lost(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(9, 16)).astype(np.float32)
    sizes = random.integers(1, 4, (9, 1)).astype(np.float32)
    values[2] = values[8] = values[5]
    after = merged(Tokens(values[None], sizes[None]), tf.constant(values[None]), 2)
    after = Tokens(*(part[0] for part in after))
    kept = [0, 1, 3, 4, 5, 6, 7]
    order, expected = np.argsort(after.values[:, 0]), np.argsort(values[kept, 0])
    sizes[5] += sizes[2] + sizes[8]
    np.testing.assert_allclose(after.values.numpy()[order], values[kept][expected], atol=1e-5)
    np.testing.assert_array_equal(after.sizes.numpy()[order], sizes[kept][expected])


def test_tokens_that_are_all_alike_merge_one_at_a_time():
    after = merged(Tokens(tf.ones([1, 8, 4]), tf.ones([1, 8, 1])), tf.ones([1, 8, 4]), 3)
    assert np.ravel(after.sizes).tolist() == [1, 4, 1, 1, 1]
    np.testing.assert_allclose(after.values, 1)


def test_merging_only_equal_tokens_changes_nothing(reference):
    tower, scaled = tiny_tower(SPEC, True), SCALED[:1].copy()
    positions = tower.layers[1].position_embedding.embeddings
    positions.assign(0 * positions)
    scaled[:, 8:] = 0.5
    np.testing.assert_allclose(summary(tower, scaled), tower(scaled)[:, 0], atol=1e-4)


def test_an_export_merges_on_request_and_only_where_it_can(reference, tmp_path):
    vocabulary, pixels = kc.Vocabulary(["a", "ball"]), PIXELS[:1]
    model = support.tiny_model("nic", vocabulary, encoder="small-siglip", grid_size=0)
    model.save(tmp_path / "model.keras", include_encoder=True)
    command = ["export", "--model", str(tmp_path / "model.keras"), "--format", "tflite"]
    assert main([*command, "--merge-tokens", "--out", str(tmp_path / "device")]) == 0
    found = runtime.Captioner(tmp_path / "device").encode(pixels[0])
    np.testing.assert_allclose(found, model.encoder.with_merged_tokens(pixels)[0], atol=1e-4)
    assert np.abs(found - model.encoder.encode(pixels)[0]).max() > 1e-3
    with pytest.raises(kc.CaptionError, match="siglip-base's summary"):
        support.tiny_model("nic", vocabulary).export(tmp_path / "x", "tflite", merge_tokens=True)
    with pytest.raises(kc.CaptionError, match="can merge tokens"):
        model.export(tmp_path / "served", merge_tokens=True)


@pytest.mark.slow
def test_fast_captioning_merges(reference, monkeypatch, tmp_path):
    model = support.tiny_model("nic", kc.Vocabulary(["a"]), encoder="small-siglip", grid_size=0)
    model.save(tmp_path / "model.keras")
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))
    with mock.patch(f"{__name__}.summary", wraps=summary) as merged:
        kc.caption_library(support.ROOT / "samples", tmp_path / "model.keras", fast=True)
    assert merged.called
