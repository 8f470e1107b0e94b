"""Whether this machine gains from bfloat16, and a backbone that computes in it."""

from __future__ import annotations

import functools
from pathlib import Path

import keras
import tensorflow as tf

from keras_caption.encoders import networks
from keras_caption.encoders.registry import EncoderSpec

_PROCESSOR = Path("/proc/cpuinfo")
_INSTRUCTIONS = {"avx512_bf16", "amx_bf16", "bf16"}
_FIRST_GPU_GENERATION = (8, 0)


def has_bfloat16() -> bool:
    """Without instructions of its own, it is emulated, and slower than float32."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpus[0])
        return details.get("compute_capability", (0, 0)) >= _FIRST_GPU_GENERATION
    return _PROCESSOR.exists() and not _INSTRUCTIONS.isdisjoint(_PROCESSOR.read_text().split())


@functools.lru_cache(maxsize=2)
def bfloat16_network(spec: EncoderSpec) -> keras.Model:
    network = networks.build(spec, pretrained=False, policy="mixed_bfloat16")
    with tf.init_scope():
        network.set_weights(networks.pretrained(spec)[0].get_weights())
    return network
