"""SigLIP's towers: KerasHub's layers, filled straight from the safetensors checkpoint."""

from __future__ import annotations

from collections.abc import Callable

import keras
import keras_hub
import numpy as np
from safetensors import safe_open

from keras_caption.encoders.download import tower_file
from keras_caption.encoders.registry import EncoderSpec

Read = Callable[[str], np.ndarray]


def siglip_base(spec: EncoderSpec, pretrained: bool) -> keras.Model:
    """Scaled pixels to `[images, 1 + 196, 768]`: the pooled output, then the patches."""
    tower = keras_hub.models.SigLIPVisionEncoder(
        patch_size=16,
        hidden_dim=spec.channels,
        num_layers=12,
        num_heads=12,
        intermediate_dim=4 * spec.channels,
        image_shape=(spec.image_size, spec.image_size, 3),
    )
    if pretrained:
        with safe_open(tower_file(spec, "vision_model."), "numpy") as checkpoint:
            _load_vision(tower, lambda name: checkpoint.get_tensor(f"vision_model.{name}"))
    pooled = keras.layers.Reshape((1, spec.channels))(tower.output)
    tokens = keras.layers.Concatenate(axis=1)([pooled, tower.post_layer_norm.output])
    return keras.Model(tower.inputs[0], tokens)


def text_network(spec: EncoderSpec, length: int) -> keras.Model:
    """Token ids `[texts, length]` to `[texts, 768]`."""
    tower = keras_hub.models.SigLIPTextEncoder(
        vocabulary_size=32_000,
        embedding_dim=spec.channels,
        hidden_dim=spec.channels,
        num_layers=12,
        num_heads=12,
        intermediate_dim=4 * spec.channels,
        max_sequence_length=length,
    )
    with safe_open(tower_file(spec, "text_model."), "numpy") as checkpoint:
        _load_text(tower, lambda name: checkpoint.get_tensor(f"text_model.{name}"))
    return tower


def _load_text(tower: keras.Model, read: Read) -> None:
    for name in ("token_embedding", "position_embedding"):
        getattr(tower.embedding, name).embeddings.assign(read(f"embeddings.{name}.weight"))
    _load_blocks(tower, read)
    _load(tower.post_layer_norm, read, "final_layer_norm")
    _load(tower.head, read, "head")


def _load_vision(tower: keras.Model, read: Read) -> None:
    patches = tower.embedding.patch_embedding
    patches.kernel.assign(read("embeddings.patch_embedding.weight").transpose(2, 3, 1, 0))
    patches.bias.assign(read("embeddings.patch_embedding.bias"))
    tower.embedding.position_embedding.embeddings.assign(
        read("embeddings.position_embedding.weight")
    )
    _load_blocks(tower, read)
    _load(tower.post_layer_norm, read, "post_layernorm")
    _load_head(tower.head, read)


def _load_blocks(tower: keras.Model, read: Read) -> None:
    for index, block in enumerate(tower.encoder_layers):
        prefix = f"encoder.layers.{index}"
        attention = block.self_attn
        _load(block.layer_norm1, read, f"{prefix}.layer_norm1")
        _load(block.layer_norm2, read, f"{prefix}.layer_norm2")
        _load(attention.query_dense, read, f"{prefix}.self_attn.q_proj")
        _load(attention.key_dense, read, f"{prefix}.self_attn.k_proj")
        _load(attention.value_dense, read, f"{prefix}.self_attn.v_proj")
        _load(attention.output_dense, read, f"{prefix}.self_attn.out_proj")
        _load(block.mlp.fc1, read, f"{prefix}.mlp.fc1")
        _load(block.mlp.fc2, read, f"{prefix}.mlp.fc2")


def _load_head(head: keras.Layer, read: Read) -> None:
    head.probe.assign(read("head.probe"))
    attention = head.attention
    for layer, weight, bias in zip(
        (attention.query_dense, attention.key_dense, attention.value_dense),
        np.split(read("head.attention.in_proj_weight"), 3),
        np.split(read("head.attention.in_proj_bias"), 3),
        strict=True,
    ):
        _assign(layer, weight, bias)
    _load(attention.output_dense, read, "head.attention.out_proj")
    _load(head.layer_norm, read, "head.layernorm")
    _load(head.mlp.fc1, read, "head.mlp.fc1")
    _load(head.mlp.fc2, read, "head.mlp.fc2")


def _load(layer: keras.Layer, read: Read, name: str) -> None:
    _assign(layer, read(f"{name}.weight"), read(f"{name}.bias"))


def _assign(layer: keras.Layer, weight: np.ndarray, bias: np.ndarray) -> None:
    """PyTorch stores a linear map as `[out, in]`, with the attention heads flattened."""
    for variable, value in zip(layer.weights, (weight.T, bias), strict=True):
        variable.assign(value.reshape(variable.shape))
