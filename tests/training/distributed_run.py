"""Trains under one strategy and saves the weights. Devices can only be set up in a new process."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_caption as kc
from keras_caption.training.strategies import choose_strategy
from tests import support

# Three does not divide an epoch's batches.
HABITS = {
    "xla": {"jit_compile": True, "steps_per_execution": 2},
    "steps": {"steps_per_execution": 3},
}


def exact(data, strategy, **options):
    """No randomness, a short last batch, and a clip so low that it acts on every step."""
    with strategy.scope():
        model = support.tiny_model("soft", data.vocabulary)
        model.compile(keras.optimizers.SGD(1.0, momentum=0.5, global_clipnorm=0.1), **options)
    dataset = data.dataset("train", model, batch_size=5)
    history = model.fit(dataset, validation_data=dataset, epochs=2, verbose=0).history
    weights = np.concatenate([np.ravel(weight.numpy()) for weight in model.trainable_weights])
    return {"weights": weights, "losses": history["loss"] + history["val_loss"]}


def noisy(data, strategy, folder):
    with strategy.scope():
        model = support.tiny_model("hard", data.vocabulary, dropout=0.1)
        model.compile(learning_rate=0.02, scheduled_sampling=True)
    callbacks = [
        kc.CaptionScores(data, folder / "best.keras", split="train"),
        kc.Checkpoint(folder),
    ]
    dataset = data.dataset("train", model, batch_size=5)
    history = model.fit(dataset, epochs=4, callbacks=callbacks, verbose=0).history
    baselines = strategy.experimental_local_results(model.decoders[0].baseline.value)
    return {"noisy_losses": history["loss"], "baselines": [float(b) for b in baselines]}


def main():
    mode, source, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    if mode != "workers":
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    else:
        strategy = choose_strategy()
    assert strategy.num_replicas_in_sync == 2
    data = kc.prepare(source)
    if mode in HABITS:
        np.savez(folder.with_suffix(".npz"), **exact(data, strategy, **HABITS[mode]))
        return
    np.savez(folder.with_suffix(".npz"), **exact(data, strategy), **noisy(data, strategy, folder))
