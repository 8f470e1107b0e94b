"""`train` as real processes: killed at each stage, and on two workers."""

import csv
import signal

import numpy as np
import pytest
import tensorflow as tf

import keras_caption as kc
from tests import support

SMALL = ("--encoder", "tiny", "--embedding-dim", 16, "--units", 16, "--architecture", "nic")

# SIGKILL when the second such file is half written, so that no clean-up can run.
KILLED_WHILE_WRITING = """
import os, pathlib, signal, sys
from keras_caption.cli.main import main

pattern, replace, seen = sys.argv.pop(1), pathlib.Path.replace, []

def replace_or_die(partial, target):
    seen.extend([target] * target.match(pattern))
    if len(seen) == 2:
        os.truncate(partial, partial.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(partial, target)

pathlib.Path.replace = replace_or_die
main()
"""


@pytest.fixture
def train(tmp_path):
    support.write_balls(tmp_path / "photos", copies=3)
    return ("train", tmp_path / "photos", *SMALL, "--epochs", 3, "--patience", 3, "--out")


def logged(run):
    with (run / "log.csv").open() as log:
        return list(csv.DictReader(log))


@pytest.mark.slow
def test_a_run_killed_at_every_stage_ends_as_an_unbroken_one(cli, train, tmp_path, graph_rewrites):
    cache, run, kept = tmp_path / "cache", tmp_path / "killed", {}
    environment = {"KERAS_CAPTION_CACHE": str(cache)}
    for pattern in ("prepared/*/*.tfrecord", "features-v1/*/*.tfrecord", "checkpoint.npz"):
        command = support.python_command(KILLED_WHILE_WRITING, pattern, *train, run)
        assert support.run(command, **environment).returncode == -signal.SIGKILL
        assert len(list(tmp_path.rglob(".partial-*"))) == 1
        kept = {file: file.stat().st_mtime_ns for file in cache.rglob("[!.]*.tfrecord")} | kept
    resumed = support.run(support.cli_command(*train, run), **environment)
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.startswith(str(run / "model.keras"))
    lines = resumed.stderr.splitlines()
    assert "Resuming after epoch 1 of 3." in lines
    assert "too few photos" in resumed.stderr and "gives no confidence" in resumed.stderr
    epochs = [line[:13] for line in lines if line.startswith("Epoch")]
    assert epochs == ["Epoch 2 of 3:", "Epoch 3 of 3:"], resumed.stderr
    assert kept == {file: file.stat().st_mtime_ns for file in kept}

    cli(*train, tmp_path / "unbroken")
    killed, unbroken = (kc.load(each).get_weights() for each in (run, tmp_path / "unbroken"))
    for pair in zip(killed, unbroken, strict=True):
        np.testing.assert_array_equal(*pair)
    assert logged(run) == logged(tmp_path / "unbroken")
    assert [int(row["epoch"]) for row in logged(run)] == [1, 2, 3]
    assert (run / "curves.png").exists()


def test_tensorboard_gets_the_figures_of_the_csv_log(cli, train, tmp_path):
    printed = cli(*train, tmp_path / "run")
    # The few validation photos give a loss, but no score of captions.
    assert "cider" not in (printed.out + printed.err + str(logged(tmp_path / "run"))).lower()
    (events,) = (tmp_path / "run" / "tensorboard" / "validation").iterdir()
    records = tf.data.TFRecordDataset(str(events)).as_numpy_iterator()
    values = [v for record in records for v in tf.compat.v1.Event.FromString(record).summary.value]
    losses = [tf.make_ndarray(value.tensor) for value in values if value.tag == "epoch_loss"]
    expected = [float(row["val_loss"]) for row in logged(tmp_path / "run")]
    np.testing.assert_allclose(losses, expected, rtol=1e-5)


@pytest.mark.slow
def test_train_on_two_workers_leaves_one_run(train, tmp_path):
    def worker(index, config):
        command = support.cli_command(*train, tmp_path / "run", "--batch-size", 4)
        return support.run(command, TF_CONFIG=config, KERAS_CAPTION_CACHE=str(tmp_path / "cache"))

    chief, other = support.on_two_workers(worker)
    assert (chief.returncode, other.returncode) == (0, 0), chief.stderr + other.stderr
    assert chief.stdout.startswith(str(tmp_path / "run" / "model.keras"))
    assert other.stdout == ""
    losses = [float(row["loss"]) for row in logged(tmp_path / "run")]
    assert len(losses) == 3
    assert losses[-1] < losses[0]
