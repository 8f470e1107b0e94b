"""What is behind an `Encoder`: a network, known by name or the user's own, with its two ends."""

from __future__ import annotations

import dataclasses
import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.encoders import fingerprint, networks
from keras_caption.encoders.registry import encoder_spec
from keras_caption.errors import CaptionError
from keras_caption.storage import migrations

MAX_IMAGE_SIZE = 2048

_USUAL_IMAGE_SIZE = 224
_USUAL_GRID = 7
_LOADING = threading.RLock()  # Or each of a server's threads would load its own copy.


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Of the pixels. `mean` and `std` are on the 0..255 scale, in the network's channel order."""

    image_size: int
    mean: Any
    std: Any
    bgr: bool

    def __post_init__(self) -> None:
        if not isinstance(self.image_size, int) or not 1 <= self.image_size <= MAX_IMAGE_SIZE:
            raise CaptionError(
                f"image_size must be a whole number from 1 to {MAX_IMAGE_SIZE}, "
                f"but is {self.image_size!r}."
            )
        for name in ("mean", "std"):
            values = np.ravel(getattr(self, name)).astype(float)
            usable = np.isfinite(values).all() and (name == "mean" or values.min(initial=1) > 0)
            if len(values) not in (1, 3) or not usable:
                raise CaptionError(
                    f"{name} must be one number or three, and std above 0, "
                    f"but {name} is {getattr(self, name)!r}."
                )
            object.__setattr__(self, name, tuple(np.broadcast_to(values, 3).tolist()))

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        pixels = tf.cast(pixels, tf.float32)
        if self.bgr:
            pixels = tf.reverse(pixels, [-1])
        return (pixels - self.mean) / self.std


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where the output holds the summary and the grid.

    Tokens that form no square are one row. A vector is a class token without a grid.
    """

    rows: int
    columns: int
    channels: int
    class_token: bool  # whether the first of a sequence of tokens sums up the image

    @classmethod
    def of_output(cls, shape: Sequence[int], class_token: bool | None) -> Layout:
        """From the shape of one image's output. One token beyond a square is a class token."""
        *axes, channels = shape
        if len(axes) == 2 and not class_token:
            return cls(axes[0], axes[1], channels, class_token=False)
        if len(axes) > 1:
            raise CaptionError(
                "A backbone must give a feature map [rows, columns, channels], tokens [tokens, "
                "channels] or a vector [channels] for each image, and only tokens can have a "
                f"class token. This one gives {list(shape)}."
            )
        tokens = axes[0] if axes else 1
        if class_token is None or tokens == 1:
            class_token = math.isqrt(tokens - 1) ** 2 == tokens - 1
        patches = tokens - class_token
        side = math.isqrt(patches)
        rows, columns = (side, side) if side**2 == patches else (1, patches)
        return cls(rows, columns, channels, class_token)

    @property
    def largest_grid(self) -> int:
        return math.isqrt(self.rows * self.columns)

    def pack(self, output: tf.Tensor, grid_size: int) -> tf.Tensor:
        """The output as `[images, 1 + grid_size², channels]`: the summary, then the pooled grid."""
        if output.shape.rank == 2:
            return tf.expand_dims(output, 1)
        if output.shape.rank == 3 and self.class_token:
            summary, grid = output[:, :1], output[:, 1:]
        else:
            grid = tf.reshape(output, [-1, self.rows * self.columns, self.channels])
            summary = tf.reduce_mean(grid, axis=1, keepdims=True)
        if not grid_size:
            return summary
        if not self.rows == self.columns == grid_size:
            grid = tf.matmul(self._pooling(grid_size)[None], grid)
        return tf.concat([summary, grid], axis=1)

    def _pooling(self, side: int) -> np.ndarray:
        if self.rows == 1:
            return _shares(self.columns, side**2).astype(np.float32)
        return np.kron(_shares(self.rows, side), _shares(self.columns, side)).astype(np.float32)


def _shares(source: int, target: int) -> np.ndarray:
    """`[target, source]`: each cell averages the cells it covers, weighted by length."""
    edges = np.linspace(0, source, target + 1)
    cells = np.arange(source)
    overlap = np.minimum(edges[1:, None], cells + 1) - np.maximum(edges[:-1, None], cells)
    return overlap.clip(min=0) * target / source


class NamedBackbone:
    """Loaded on first use, as training from cached features does without it.

    It is shared between models and stays out of their files, until one makes it `private`.
    """

    def __init__(self, name: str, known_fingerprint: str | None = None):
        self.name, self.known_fingerprint = name, known_fingerprint
        spec = self.spec = encoder_spec(name)
        self.preprocessing = Preprocessing(spec.image_size, spec.mean, spec.std, spec.bgr)
        self.layout = Layout(spec.native_grid, spec.native_grid, spec.channels, class_token=True)
        self.default_grid, self.text_builder = spec.default_grid, spec.text_builder
        self.merging = spec.merging
        if spec.shapes:  # Its language model comes from the same file, so the file is what counts.
            self.known_fingerprint = spec.revision
        self.private: keras.Model | None = None
        self._shared: keras.Model | None = None

    def network(self) -> keras.Model:
        if self.private is not None:
            return self.private
        with _LOADING:
            if self._shared is None:
                self._shared, self.known_fingerprint = self._load_shared()
        return self._shared

    def make_private(self, keep_weights: bool) -> None:
        network = networks.build(self.spec, pretrained=False)
        if keep_weights:
            network.set_weights(self.network().get_weights())
        self.private = network

    def fingerprint(self) -> str:
        if self.private is not None:
            return self._with_preprocessing(fingerprint.weight_sums(self.private))
        if not (self.spec.shapes or migrations.is_current_fingerprint(self.known_fingerprint)):
            self.network()
        return str(self.known_fingerprint)

    def copy(self) -> NamedBackbone:
        twin = NamedBackbone(self.name, self.known_fingerprint)
        if self.private is not None:
            twin.make_private(keep_weights=False)
            twin.network().set_weights(self.private.get_weights())
        return twin

    def get_config(self) -> None:
        """The name says it all."""

    def _load_shared(self) -> tuple[keras.Model, str]:
        network, weights = networks.pretrained(self.spec)
        if self.spec.shapes:
            return network, self.fingerprint()
        known, found = self.known_fingerprint, self._with_preprocessing(weights)
        if known and not migrations.fingerprint_matches(known, found, network.weights):
            raise CaptionError(
                f"The weights of {self.spec.source} on this machine ({found}) are not those "
                f"the model was trained with ({known}). Delete the cached download and try "
                "again, or use a copy of the model that was saved with include_encoder=True."
            )
        return network, found

    def _with_preprocessing(self, weights: str) -> str:
        return fingerprint.short_digest(weights, dataclasses.astuple(self.preprocessing))


class OwnBackbone:
    """Any Keras model. Each captioner holds its own copy, and stores it in its file."""

    known_fingerprint = text_builder = merging = None

    def __init__(
        self,
        network: keras.Model,
        preprocessing: Preprocessing,
        class_token: bool | None,
        name: str | None = None,
    ):
        self.private, self.preprocessing = network, preprocessing
        self.layout = Layout.of_output(self._output_shape(), class_token)
        self.default_grid = min(_USUAL_GRID, self.layout.largest_grid)
        # Named after its first weights, by which a checkpoint knows it even once it is fine-tuned.
        self.name = name or f"own-{self.fingerprint()[:8]}"

    @staticmethod
    def image_size_of(network: keras.Model) -> int:
        """The size that the network's input states, or the usual one if it takes any."""
        inputs = getattr(network, "inputs", None) or []  # A subclassed model has none.
        sides = {side for each in inputs for side in each.shape[1:3]} - {None}
        if len(inputs) > 1 or len(sides) > 1:
            raise CaptionError(
                "A backbone takes one input of square pictures [images, size, size, 3], but this "
                f"one takes {[list(each.shape) for each in inputs]}. Wrap it in a model that "
                "does, with keras.layers.Resizing if need be."
            )
        return sides.pop() if sides else _USUAL_IMAGE_SIZE

    def network(self) -> keras.Model:
        return self.private

    def make_private(self, keep_weights: bool) -> None:
        """It always is."""

    def fingerprint(self) -> str:
        weights = fingerprint.weight_bytes(self.private.weights)
        settings = dataclasses.astuple(self.preprocessing), dataclasses.astuple(self.layout)
        return fingerprint.short_digest(weights, self._computation, *settings)

    def copy(self) -> OwnBackbone:
        network = networks.duplicate(self.private, self.preprocessing.image_size)
        return OwnBackbone(network, self.preprocessing, self.layout.class_token, self.name)

    def get_config(self) -> dict[str, Any]:
        return {
            "network": keras.saving.serialize_keras_object(self.private),
            "preprocessing": dataclasses.asdict(self.preprocessing),
            "class_token": self.layout.class_token,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], name: str) -> OwnBackbone:
        network = keras.saving.deserialize_keras_object(config["network"])
        network.trainable = False
        return cls(network, Preprocessing(**config["preprocessing"]), config["class_token"], name)

    @functools.cached_property
    def _computation(self) -> str:
        size = self.preprocessing.image_size
        traced = tf.function(functools.partial(networks.run, self.private), autograph=False)
        graph = traced.get_concrete_function(tf.TensorSpec([1, size, size, 3])).graph
        return fingerprint.computation(graph)

    def _output_shape(self) -> list[int]:
        shape = [1, *[self.preprocessing.image_size] * 2, 3]
        try:
            outputs = tf.nest.flatten(networks.run(self.private, tf.zeros(shape)))
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            raise CaptionError(
                f"The backbone fails on pixels of the shape {shape}. Give the size that it takes "
                f"as image_size. Keras says: {error}"
            ) from error
        if len(outputs) != 1 or outputs[0].shape.rank < 2:
            raise CaptionError(
                "A backbone must have one output with a row for each image, but this one gives "
                f"{[list(each.shape) for each in outputs]}. Choose one: "
                "keras.Model(backbone.input, output)."
            )
        return list(outputs[0].shape[1:])
