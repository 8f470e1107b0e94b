import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.data import shards
from keras_caption.training.strategies import choose_strategy
from tests import support
from tests.training.distributed_run import HABITS, exact


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Sixteen photos in several shards, with captions of uneven number and length."""
    folder = tmp_path_factory.mktemp("uneven")
    for index, (photo, text) in enumerate(support.write_balls(folder / "photos", copies=2).items()):
        captions = [text + " now" * (index % 4), "a ball"][: 1 + index % 2]
        photo.with_suffix(".txt").write_text("\n".join(captions))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "MAX_SHARD_IMAGES", 6)
        data = kc.prepare(folder / "photos", folder / "prepared", split="train")
    assert len(data.photos.split("train").shards) > 2
    return data


@pytest.fixture(scope="module")
def one_device(data):
    return exact(data, tf.distribute.get_strategy())


def run(mode, data, folder, **environment):
    code = "from tests.training.distributed_run import main; main()"
    result = support.run(support.python_command(code, mode, data.folder, folder), **environment)
    assert result.returncode == 0, result.stderr[-3000:]
    return np.load(folder.with_suffix(".npz"))


def check_weights(result, one_device):
    np.testing.assert_allclose(result["weights"], one_device["weights"], atol=2e-5)
    np.testing.assert_allclose(result["losses"], one_device["losses"], rtol=1e-4)


def check(result, one_device):
    check_weights(result, one_device)
    assert result["noisy_losses"][-1] < 0.9 * result["noisy_losses"][0]
    assert result["baselines"][0] > 0


@pytest.mark.slow
def test_two_devices_match_one(data, one_device, tmp_path):
    result = run("mirrored", data, tmp_path / "run")
    check(result, one_device)
    assert result["baselines"][0] == result["baselines"][1]
    assert kc.load(tmp_path / "run" / "best.keras").architecture == "hard"


@pytest.mark.slow
@pytest.mark.parametrize("habit", HABITS)
def test_xla_and_several_steps_at_once_match_one_device(habit, data, one_device, tmp_path):
    check_weights(run(habit, data, tmp_path / "run"), one_device)


@pytest.mark.parametrize("architecture", ["hard", "transformer"])
def test_no_variable_is_int32_which_a_gpu_would_keep_on_the_host(architecture, data):
    made = []

    def note(create, **arguments):
        made.append(create(**arguments))
        return made[-1]

    with tf.variable_creator_scope(note):
        model = support.tiny_model(architecture, data.vocabulary)
        model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam()))
    assert len(made) > len(model.weights)
    assert tf.int32 not in {variable.dtype for variable in made}


@pytest.mark.parametrize("kinds", [["CPU"], ["CPU", "GPU"]])
def test_shapes_change_within_the_time_loop_only_on_a_cpu(kinds, data, monkeypatch):
    devices = [tf.config.PhysicalDevice(kind, kind) for kind in kinds]
    model = support.tiny_model("nic", data.vocabulary)
    (decoder,), features = model.decoders, model.standardize(tf.zeros([1, 5, 16]))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda: devices)

    @tf.function
    def unroll(real):
        return decoder.unroll(
            tf.ones([3, 1, 2, 32]), decoder.read(features, None), None, None, real
        )

    graph = unroll.get_concrete_function(tf.TensorSpec([3, 1, 2], tf.bool)).graph
    assert any(each.type == "Where" for each in graph.get_operations()) == (kinds == ["CPU"])


@pytest.mark.slow
def test_two_workers_match_one_device_and_only_the_chief_writes(data, one_device, tmp_path):
    def worker(index, config):
        return run("workers", data, tmp_path / f"worker{index}", TF_CONFIG=config)

    chief, other = support.on_two_workers(worker)
    check(chief, one_device)
    check(other, one_device)
    assert chief["baselines"] == other["baselines"]
    assert (tmp_path / "worker0" / "best.keras").exists()
    assert not (tmp_path / "worker1").exists()


def test_a_malformed_tf_config_is_explained(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {}}')
    with pytest.raises(kc.CaptionError, match="TF_CONFIG must look like"):
        choose_strategy()
