"""Telling the user what a run trains on, and in which precision."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess

import keras
import tensorflow as tf

from keras_caption.encoders import bfloat16

logger = logging.getLogger(__name__)


def announce_devices() -> None:
    logger.info("Training on %s.", _devices())
    _warn_of_unused_gpus()


def use_bfloat16_if_present() -> None:
    if bfloat16.has_bfloat16():
        keras.config.set_dtype_policy("mixed_bfloat16")
    else:
        logger.warning("This machine has no bfloat16 instructions, so it stays with float32.")


def _devices() -> str:
    """The devices of this machine that TensorFlow uses, such as `the CPU (8 cores)`."""
    names = [
        tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name)
        for gpu in tf.config.get_visible_devices("GPU")
    ]
    if names:
        return f"{_count(len(names), 'GPU')} ({', '.join(names)})"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"the CPU ({_count(cores or 1, 'core')})"


def _warn_of_unused_gpus() -> None:
    """Without its CUDA libraries, TensorFlow falls back to the CPU and hardly says so."""
    if tf.config.get_visible_devices("GPU") or not (present := _nvidia_gpus()):
        return
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        remedy = f"CUDA_VISIBLE_DEVICES={chosen!r} hides it. Unset that to use it."
    else:
        remedy = (
            'Install the CUDA libraries with `pip install ".[gpu]"` in the folder of this project. '
            "If that does not help, KERAS_CAPTION_DEBUG=1 shows what TensorFlow is missing."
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
