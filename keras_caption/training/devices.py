"""What a run trains on: its devices, their precision, and whether the memory is enough."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import keras
import tensorflow as tf

from keras_caption.backend import usable_cores
from keras_caption.encoders import networks
from keras_caption.errors import CaptionError

logger = logging.getLogger(__name__)
# In float32: the weight, its gradient, Adam's two moments, and a checkpoint's copy of three.
_BYTES_PER_WEIGHT = 4 * 7


def announce_devices() -> None:
    logger.info("Training on %s.", _devices())
    _warn_of_unused_gpus()


@contextmanager
def precision(policy: str) -> Iterator[None]:
    """Keras's dtype policy for the models that are made meanwhile."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def policy_for(architecture: str | None, bfloat16: bool | None) -> str:
    """Unless the user says otherwise, only SmolVLM runs in bfloat16, in which it was made."""
    wanted = architecture == "smolvlm" if bfloat16 is None else bfloat16
    if wanted and networks.has_bfloat16():
        return "mixed_bfloat16"
    if bfloat16:
        logger.warning("This machine has no bfloat16 instructions, so it stays with float32.")
    return "float32"


def _devices() -> str:
    """The devices of this machine that TensorFlow uses, such as `the CPU (8 cores)`."""
    names = [
        tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name)
        for gpu in tf.config.get_visible_devices("GPU")
    ]
    if names:
        return f"{_count(len(names), 'GPU')} ({', '.join(names)})"
    return f"the CPU ({_count(usable_cores(), 'core')})"


def _warn_of_unused_gpus() -> None:
    """Without its CUDA libraries, TensorFlow falls back to the CPU and hardly says so."""
    if tf.config.get_visible_devices("GPU") or not (present := _nvidia_gpus()):
        return
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        remedy = f"CUDA_VISIBLE_DEVICES={chosen!r} hides it. Unset that to use it."
    else:
        remedy = (
            'Install the CUDA libraries with `pip install ".[gpu]"` in the folder of this project. '
            "If that does not help, KERAS_CAPTION_DEBUG=1 names the libraries that are missing."
        )
    logger.warning("This machine has a GPU (%s) that is not being used. %s", present[0], remedy)


def _nvidia_gpus() -> list[str]:
    """Asks the driver's own program, which needs none of the CUDA libraries."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    command = [program, "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.check_output(
            command, text=True, timeout=10, stderr=subprocess.DEVNULL
        ).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def require_memory(weights: int) -> None:
    """Refuses a model that this computer cannot train, before the system ends the process."""
    needed = weights * _BYTES_PER_WEIGHT
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > installed:
        raise CaptionError(
            f"Training {weights:,} weights needs about {needed / 1e9:.1f} GB of memory, and this "
            f"computer has {installed / 1e9:.1f} GB. Lower --units or --embedding-dim."
        )
