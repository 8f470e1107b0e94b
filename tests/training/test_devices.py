import re

import pytest
import tensorflow as tf

from keras_caption.training.devices import announce_devices


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets what the driver's program does, and how many GPUs TensorFlow sees."""

    def set_up(driver, seen=0):
        if driver:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{driver}\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in range(seen)]
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda gpu: {"device_name": "T4"}
    )
    return set_up


def test_the_devices_are_named(machine, caplog):
    caplog.set_level("INFO", "keras_caption")
    for seen in (0, 2):
        machine(None, seen)
        announce_devices()
    assert re.fullmatch(r"Training on the CPU \(\d+ cores?\).", caplog.messages[0])
    assert caplog.messages[1] == "Training on 2 GPUs (T4, T4)."


def test_an_unused_gpu_is_named_with_the_remedy(machine, caplog, monkeypatch):
    machine("echo Tesla T4")
    announce_devices()
    assert "Tesla T4" in caplog.text and "[gpu]" in caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    announce_devices()
    assert "CUDA_VISIBLE_DEVICES='-1' hides it" in caplog.text


@pytest.mark.parametrize(("driver", "seen"), [(None, 0), ("echo none; exit 6", 0), ("echo T4", 1)])
def test_otherwise_there_is_no_warning(machine, caplog, driver, seen):
    machine(driver, seen)
    announce_devices()
    assert "not being used" not in caplog.text
