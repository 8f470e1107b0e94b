"""The makers' tokenizer and language model, read once for all the models that are built on them."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
from safetensors import safe_open

from keras_caption.encoders.registry import EncoderSpec
from keras_caption.encoders.smolvlm import makers_file, makers_weights
from keras_caption.layers.llama import weight_shapes
from keras_caption.presets.smolvlm import TOKENIZER
from keras_caption.text.byte_pairs import BytePairs

END_OF_TURN = "<end_of_utterance>"
SENTENCE_TOKENS = 60

# Each of a block's weights is one of the makers', or several side by side.
_BLOCK = {
    "attend": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "mix": ("self_attn.o_proj",),
    "widen": ("mlp.gate_proj", "mlp.up_proj"),
    "narrow": ("mlp.down_proj",),
    "attend_gamma": ("input_layernorm",),
    "widen_gamma": ("post_attention_layernorm",),
}
_LOADING = threading.Lock()  # Or each of a server's threads would load its own copy.


@functools.lru_cache(maxsize=2)
def tokenizer_of(spec: EncoderSpec) -> BytePairs:
    assert spec.shapes
    file = functools.partial(makers_file, spec, TOKENIZER)
    return BytePairs(file, spec.shapes.tokens, END_OF_TURN, SENTENCE_TOKENS)


def language_weights(spec: EncoderSpec, dtype: str) -> dict[str, tf.Variable]:
    """By the names of `llama.weight_shapes`. The norms' scales are float32 whatever the `dtype`."""
    with _LOADING:
        return _variables(spec, dtype)


@functools.lru_cache(maxsize=2)
def _variables(spec: EncoderSpec, dtype: str) -> dict[str, tf.Variable]:
    assert spec.shapes
    shapes, variables = weight_shapes(spec.shapes), {}
    with makers_weights(spec) as path, safe_open(path, "numpy") as file, tf.init_scope():
        for name, stored in _in_our_order(spec, file.get_tensor):
            values = tf.constant(stored) if name == "embedding" else tf.transpose(stored)
            if values.shape != shapes[name]:
                raise ValueError(f"{name} has the shape {values.shape}")
            values = tf.cast(values, tf.float32 if "gamma" in name else dtype)
            variables[name] = tf.Variable(values, trainable=False, name=name)
    return variables


def _in_our_order(
    spec: EncoderSpec, read: Callable[[str], np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    """Still in PyTorch's layout, `[outputs, inputs]`."""
    assert spec.shapes
    text, rows = "model.text_model", tokenizer_of(spec).makers_ids
    yield "embedding", read(f"{text}.embed_tokens.weight")[rows]
    for block in range(spec.shapes.blocks):
        for name, parts in _BLOCK.items():
            stored = [read(f"{text}.layers.{block}.{part}.weight") for part in parts]
            yield f"{name}_{block}", np.concatenate(stored)
    yield "gamma", read(f"{text}.norm.weight")
    yield "head", read("lm_head.weight")[rows]
