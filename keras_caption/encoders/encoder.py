"""From square RGB pixels to the features that every decoder reads."""

from __future__ import annotations

import functools
import hashlib
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from keras_caption.encoders.registry import encoder_spec
from keras_caption.errors import CaptionError

_TRACING_PAYS_FROM = 8  # images; it takes seconds, which a first caption should not wait for


class Encoder:
    """A backbone with its pixel scaling and grid pooling.

    It is no Keras object, so a model that holds one is saved without the backbone. The backbone
    is loaded on first use: training from cached features and `info` do without it.
    """

    def __init__(self, name: str, grid_size: int | None = None, fingerprint: str | None = None):
        self.name = name
        self.spec = encoder_spec(name)
        self.grid_size = self.spec.default_grid if grid_size is None else grid_size
        if not 1 <= self.grid_size <= self.spec.native_grid:
            raise CaptionError(
                f"grid_size must be between 1 and {self.spec.native_grid} for {name}, "
                f"but is {grid_size}."
            )
        self.known_fingerprint = fingerprint
        self.trainable = False
        self._encoded = 0
        self._network: keras.Model | None = None
        self._compiled: dict[bool, Callable[[tf.Tensor], tf.Tensor]] = {}

    @property
    def image_size(self) -> int:
        return self.spec.image_size

    @property
    def feature_shape(self) -> tuple[int, int]:
        """A summary of the whole image, then the grid row by row."""
        return (1 + self.grid_size**2, self.spec.channels)

    def network(self) -> keras.Model:
        if self._network is None:
            network, found = _pretrained(self.name)
            if self.known_fingerprint not in (None, found):
                raise CaptionError(
                    f"The weights of {self.spec.source} on this machine ({found}) are not those "
                    f"the model was trained with ({self.known_fingerprint}). Delete the cached "
                    "download and try again, or use a copy of the model that was saved with "
                    "include_encoder=True."
                )
            self._network, self.known_fingerprint = network, found
        return self._network

    def own_network(self, weights: list[np.ndarray] | None = None) -> keras.Model:
        """Switches to a backbone that no other model shares, to be loaded into or trained."""
        self._network = _build(self.name, pretrained=False)
        if weights is not None:
            self._network.set_weights(weights)
        self._compiled.clear()
        return self._network

    def set_trainable(self, trainable: bool) -> None:
        """Only for a backbone from `own_network`."""
        network = self.network()
        self.trainable = network.trainable = trainable
        for variable in network.trainable_weights:
            # KerasHub does not save DINOv2's resized position table, but resizes it on loading.
            if variable.name in ("interpolated_position_embeddings", "position_embeddings"):
                variable.trainable = False

    def fingerprint(self) -> str:
        """Identifies the backbone's present weights."""
        if self._network is None and self.known_fingerprint:
            return self.known_fingerprint
        return _fingerprint(self.network())

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        """`[images, size, size, 3]` in 0..255 to float32 `[images, *feature_shape]`."""
        spec = self.spec
        pixels = tf.cast(pixels, tf.float32)
        if spec.bgr:
            pixels = tf.reverse(pixels, [-1])
        scaled = (pixels - spec.mean) / spec.std
        network = self.network()
        inputs = tf.nest.pack_sequence_as(network.input, [scaled])
        # Never in training mode, so batch statistics stay frozen during fine-tuning.
        output = tf.cast(network(inputs, training=False), tf.float32)
        if output.shape.rank == 4:
            grid = tf.reshape(output, [-1, spec.native_grid**2, spec.channels])
            summary = tf.reduce_mean(grid, axis=1, keepdims=True)
        else:
            summary, grid = output[:, :1], output[:, 1:]
        if self.grid_size != spec.native_grid:
            pooling = _area_pooling(spec.native_grid, self.grid_size)
            grid = tf.matmul(pooling[None], grid)
        return tf.concat([summary, grid], axis=1)

    def encode(self, pixels: np.ndarray, xla: bool = False) -> np.ndarray:
        """Features of a batch. XLA repays its compile time after some hundred images."""
        self._encoded += len(pixels)
        if self._encoded <= _TRACING_PAYS_FROM and not xla:
            return self(tf.constant(pixels)).numpy()
        if xla not in self._compiled:
            self.network()
            spec = tf.TensorSpec([None, self.image_size, self.image_size, 3], tf.uint8)
            function = tf.function(self.__call__, jit_compile=xla, autograph=False)
            self._compiled[xla] = function.get_concrete_function(spec)
        return self._compiled[xla](tf.constant(pixels)).numpy()


@contextmanager
def float32_policy() -> Iterator[None]:
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)


@functools.lru_cache(maxsize=2)
def _pretrained(name: str) -> tuple[keras.Model, str]:
    network = _build(name, pretrained=True)
    return network, _fingerprint(network)


def _build(name: str, pretrained: bool) -> keras.Model:
    spec = encoder_spec(name)
    # Cached features must not depend on the precision that the decoder trains in.
    with tf.init_scope(), float32_policy():
        network = pkgutil.resolve_name(spec.builder)(spec, pretrained)
    network.trainable = False
    return network


def _fingerprint(network: keras.Model) -> str:
    """Exact integer sums of the kernels' bits: no library's order or layout changes them."""
    sums = sorted(
        int(variable.numpy().view(np.uint32).sum(dtype=np.uint64))
        for variable in network.weights
        if variable.name == "kernel"
    )
    return hashlib.sha256(repr(sums).encode()).hexdigest()[:16]


def _area_pooling(source: int, target: int) -> np.ndarray:
    """`[target², source²]`: each cell averages the cells it covers, weighted by area."""
    edges = np.linspace(0, source, target + 1)
    cells = np.arange(source)
    overlap = np.minimum(edges[1:, None], cells + 1) - np.maximum(edges[:-1, None], cells)
    weights = overlap.clip(min=0) * target / source
    return np.kron(weights, weights).astype(np.float32)
