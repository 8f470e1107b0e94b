"""Running on several devices and several machines."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import keras
import tensorflow as tf

from keras_caption.data.spec import Workers
from keras_caption.errors import CaptionError

Result = TypeVar("Result")


def choose_strategy() -> tf.distribute.Strategy:
    """Must be called before any other use of TensorFlow, as workers connect at its start."""
    if os.environ.get("TF_CONFIG"):
        try:
            config = json.loads(os.environ["TF_CONFIG"])
            config["cluster"][config["task"]["type"]][config["task"]["index"]]
        except (ValueError, LookupError, TypeError) as error:
            raise CaptionError(
                'TF_CONFIG must look like {"cluster": {"worker": ["host:port", ...]}, "task": '
                f'{{"type": "worker", "index": 0}}}}, but gave {error!r}. Fix or unset it.'
            ) from error
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_physical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def workers_of(strategy: tf.distribute.Strategy) -> Workers:
    """The chief has index 0, and it alone writes files."""
    replicas = strategy.num_replicas_in_sync
    resolver = strategy.cluster_resolver
    cluster = resolver.cluster_spec().as_dict() if resolver else {}
    chiefs, workers = len(cluster.get("chief", ())), len(cluster.get("worker", ()))
    if chiefs + workers <= 1:
        return Workers(replicas=replicas)
    index = resolver.task_id + (chiefs if resolver.task_type == "worker" else 0)
    return Workers(chiefs + workers, index, replicas)


def outside_strategy(work: Callable[[], Result]) -> Result:
    """For work that must make no mirrored variables. A strategy's scope holds for one thread."""
    if not tf.distribute.has_strategy():
        return work()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def replicated_steps(model: keras.Model, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """In place of Keras's function from an iterator to logs, where there are several replicas.

    Keras would give all replicas to XLA as one program, and put several steps into a loop of the
    graph. Replicas cannot exchange gradients in either.
    """
    strategy = model.distribute_strategy

    def one_step(batch: Any) -> dict[str, tf.Tensor]:
        logs = strategy.run(step, (batch,))
        return {name: strategy.reduce("MEAN", value, axis=None) for name, value in logs.items()}

    traced = tf.function(one_step, autograph=False, reduce_retracing=True)

    def steps(batches: Any) -> dict[str, tf.Tensor]:
        run, logs = one_step if model.run_eagerly else traced, None
        if hasattr(batches, "element_spec") and not model.run_eagerly:
            run = traced.get_concrete_function(batches.element_spec)  # for captions of any length
        for batch in itertools.islice(batches, model.steps_per_execution):
            logs = run(batch)
        if logs is None:
            raise StopIteration
        return logs

    return steps


def on_own_device(model: keras.Model, work: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The part of a step that exchanges nothing, which is all that XLA gets of several replicas."""
    if model.jit_compile and model.distribute_strategy.num_replicas_in_sync > 1:
        return tf.function(work, autograph=False, jit_compile=True)
    return work


def sum_over_replicas(gradients: list[tf.Tensor], values: Any) -> tuple[list[tf.Tensor], Any]:
    """Sums `values`, and gives the whole gradient to the first replica and zeros to the others.

    Keras clips before it sums the replicas, so only thus does clipping see the true gradient.
    Multiplying by zero keeps an overflow visible on every replica, as loss scaling requires.
    """
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return gradients, values
    gradients, values = context.all_reduce(tf.distribute.ReduceOp.SUM, (gradients, values))
    is_first = tf.cast(tf.equal(context.replica_id_in_sync_group, 0), tf.float32)
    return [gradient * is_first for gradient in gradients], values
