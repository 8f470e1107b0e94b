"""Getting hold of a backbone's network: by name, in bfloat16, or as a copy of the user's."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_caption.encoders.fingerprint import weight_sums
from keras_caption.encoders.registry import EncoderSpec
from keras_caption.errors import CaptionError

_PROCESSOR = Path("/proc/cpuinfo")
_BFLOAT16_INSTRUCTIONS = {"avx512_bf16", "amx_bf16", "bf16"}
_FIRST_BFLOAT16_GPU = (8, 0)


@contextmanager
def policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


float32_policy = functools.partial(policy, "float32")


@functools.lru_cache(maxsize=2)
def pretrained(spec: EncoderSpec) -> tuple[keras.Model, str]:
    """A frozen backbone that all models share, and its weights' fingerprint."""
    network = build(spec, pretrained=True)
    return network, weight_sums(network)


def has_bfloat16() -> bool:
    """Without instructions of its own, it is emulated, and slower than float32."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpus[0])
        return details.get("compute_capability", (0, 0)) >= _FIRST_BFLOAT16_GPU
    flags = _PROCESSOR.read_text().split() if _PROCESSOR.exists() else []
    return not _BFLOAT16_INSTRUCTIONS.isdisjoint(flags)


@functools.lru_cache(maxsize=2)
def in_bfloat16(spec: EncoderSpec) -> keras.Model:
    """A twin of the `pretrained` network."""
    # SmolVLM's weights were made in bfloat16, so they lose nothing by being kept in it.
    network = build(spec, False, "bfloat16" if spec.shapes else "mixed_bfloat16")
    with tf.init_scope():
        network.set_weights(pretrained(spec)[0].get_weights())
    return network


def build(spec: EncoderSpec, pretrained: bool, precision: str = "float32") -> keras.Model:
    with tf.init_scope(), policy(precision):
        network = pkgutil.resolve_name(spec.builder)(spec, pretrained)
    network.trainable = False
    return network


def run(network: keras.Model, pixels: tf.Tensor) -> Any:
    """Never in training mode, so batch statistics stay frozen during fine-tuning."""
    structure = getattr(network, "input", None)
    inputs = pixels if structure is None else tf.nest.pack_sequence_as(structure, [pixels])
    return network(inputs, training=False)


def duplicate(network: keras.Model, image_size: int) -> keras.Model:
    """A frozen float32 copy, made from the config as loading a saved model will."""
    classes = {type(layer).__name__: type(layer) for layer in _with_sublayers(network)}
    try:
        config = _in_float32(keras.saving.serialize_keras_object(network))
        with float32_policy():
            # The config comes from an object in this process, so its lambdas are the user's own.
            copy = keras.saving.deserialize_keras_object(config, classes, safe_mode=False)
            run(copy, tf.zeros([1, image_size, image_size, 3]))
        copy.set_weights(network.get_weights())
    except (TypeError, ValueError, NotImplementedError) as error:
        raise CaptionError(
            f"Keras cannot rebuild the backbone {network.name!r} from its config, so it could not "
            "be saved. Give its custom layers a get_config method, and register custom functions "
            f"with keras.saving.register_keras_serializable. Keras says: {error}"
        ) from error
    for layer in _with_sublayers(copy):
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()  # It computes with constants that it takes from its weights.
    copy.trainable = False
    return copy


def _in_float32(config: Any) -> Any:
    if isinstance(config, dict):
        return {name: _in_float32(value) for name, value in config.items()}
    if isinstance(config, list):
        return list(map(_in_float32, config))
    return "float32" if config in ("mixed_float16", "mixed_bfloat16") else config


def _with_sublayers(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    for part in getattr(layer, "layers", None) or keras.tree.flatten(list(vars(layer).values())):
        if isinstance(part, keras.Layer) and part is not layer:
            yield from _with_sublayers(part)
