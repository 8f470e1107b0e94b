"""Running on several devices and several machines."""

from __future__ import annotations

import json
import os
from typing import Any

import tensorflow as tf

from keras_caption.data.spec import Workers
from keras_caption.errors import CaptionError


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
