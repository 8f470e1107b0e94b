"""From square RGB pixels to the features that every decoder reads."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_caption.encoders import networks
from keras_caption.encoders.backbone import NamedBackbone, OwnBackbone, Preprocessing
from keras_caption.encoders.fingerprint import RECOMPUTED_WEIGHTS
from keras_caption.encoders.registry import TEXT_ENCODER, encoder_spec
from keras_caption.encoders.text import TextEncoder
from keras_caption.errors import CaptionError

_TRACING_PAYS_FROM = 8  # images; it takes seconds, which a first caption should not wait for
_ONE_BY_ONE_FROM = 512  # pixels a side; one such image fills a processor's caches


class Encoder:
    """A backbone with its preprocessing, as the `encoder` of any captioner.

    A captioner takes a copy, so your backbone is never changed, and its file holds that copy.

    Args:
        backbone: A `keras.Model` from RGB pixels in 0..255 to a feature map, tokens or a vector.
            Or the name of a pretrained encoder, which brings its own preprocessing.
        image_size: The side of the square that photos are squashed to. By default that of the
            backbone's input, or 224 if it takes any.
        mean: With `std`, for another scaling: the backbone gets `(pixels - mean) / std`. Each is
            one number or three, on the scale of 0..255.
        bgr: Whether the backbone wants blue first. `mean` and `std` are then in that order.
        class_token: Whether the first token sums up the image. By default it does if the other
            tokens form a square. Without one, the summary is the grid's mean.
        grid_size: Pools the grid to this many cells a side; 0 keeps the summary alone.
    """

    # This is no Keras object, so a model that holds one is saved without a shared backbone.

    def __init__(
        self,
        backbone: keras.Model | str | NamedBackbone | OwnBackbone,
        *,
        image_size: int | None = None,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        bgr: bool = False,
        class_token: bool | None = None,
        grid_size: int | None = None,
    ):
        if isinstance(backbone, keras.Model):
            size = OwnBackbone.image_size_of(backbone) if image_size is None else image_size
            backbone = OwnBackbone(backbone, Preprocessing(size, mean, std, bgr), class_token)
        elif isinstance(backbone, str):
            if image_size or bgr or class_token is not None or np.any(mean) or np.any(std != 1):
                raise CaptionError(f"{backbone} has its own preprocessing. Give only grid_size.")
            backbone = NamedBackbone(backbone)
        if not isinstance(backbone, NamedBackbone | OwnBackbone):
            raise CaptionError(
                f"An encoder is made from a keras.Model or a name, but got {backbone!r}. "
                "Wrap a single layer in keras.Sequential."
            )
        self._backbone = backbone
        grid_size = backbone.default_grid if grid_size is None else grid_size
        largest = backbone.layout.largest_grid
        if grid_size not in range(largest + 1):
            raise CaptionError(
                f"grid_size must be between 0 and {largest} for {self.name}, but is {grid_size}."
            )
        self.grid_size = int(grid_size)
        self.trainable = False
        self._wants_bfloat16 = False
        self._encoded = 0
        self._compiled: dict[bool, Callable[[tf.Tensor], tf.Tensor]] = {}

    def __repr__(self) -> str:
        return f"<Encoder {self.name}: {self.image_size} pixels to {list(self.feature_shape)}>"

    @property
    def name(self) -> str:
        return self._backbone.name

    @property
    def image_size(self) -> int:
        return self._backbone.preprocessing.image_size

    @property
    def resized_via(self) -> int:
        """For `square_pixels`."""
        return self._backbone.spec.resized_via if isinstance(self._backbone, NamedBackbone) else 0

    @property
    def feature_shape(self) -> tuple[int, int]:
        """A summary of the whole image, then the grid row by row."""
        return (1 + self.grid_size**2, self._backbone.layout.channels)

    @property
    def largest_grid(self) -> int:
        return self._backbone.layout.largest_grid

    @property
    def private_network(self) -> keras.Model | None:
        """The backbone, if no other model shares it. Its weights then belong in the file."""
        return self._backbone.private

    def network(self) -> keras.Model:
        return self._backbone.network()

    def fingerprint(self) -> str:
        """Identifies the backbone's present weights and the preprocessing."""
        return self._backbone.fingerprint()

    def text_encoder(self) -> TextEncoder:
        """What turns captions into stand-ins for their photos' summaries."""
        if self._backbone.text_builder is None:
            raise CaptionError(
                f"The encoder {self.name} has no text tower, so it cannot work from text alone. "
                f"Use the encoder {TEXT_ENCODER}, or start from the preset general."
            )
        if (
            self.private_network is not None
            and self.fingerprint() != Encoder(self.name).fingerprint()
        ):
            raise CaptionError(
                f"This model's {self.name} was fine-tuned, so the text tower no longer fits it. "
                "Use text before you fine-tune the encoder."
            )
        return pkgutil.resolve_name(self._backbone.text_builder)()

    @property
    def in_bfloat16(self) -> bool:
        """Only shared weights get a twin in bfloat16, as a model's own may still change."""
        return self._wants_bfloat16 and self.private_network is None

    def prefer_bfloat16(self) -> None:
        """Has no effect on a machine that would only emulate it. It is not saved or copied."""
        self._wants_bfloat16 = networks.has_bfloat16()
        self._compiled.clear()

    def set_trainable(self, trainable: bool) -> None:
        if trainable and self.private_network is None:
            self._backbone.make_private(keep_weights=True)
            self._compiled.clear()
        self.trainable = trainable
        if (network := self.private_network) is not None:
            network.trainable = trainable
            # KerasHub does not save DINOv2's resized position table, but resizes it on loading.
            if any(variable.name == RECOMPUTED_WEIGHTS[0] for variable in network.weights):
                for variable in network.weights:
                    if variable.name in RECOMPUTED_WEIGHTS:
                        variable.trainable = False

    def copy(self, grid_size: int | None = None) -> Encoder:
        """A frozen twin with the present weights, which can be trained apart from this one."""
        grid_size = self.grid_size if grid_size is None else grid_size
        return Encoder(self._backbone.copy(), grid_size=grid_size)

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        """`[images, height, width, 3]` in 0..255 to float32 `[images, *feature_shape]`."""
        size = [self.image_size] * 2
        if pixels.shape[1:3] != size:
            pixels = tf.clip_by_value(
                tf.image.resize(pixels, size, "bicubic", antialias=True), 0, 255
            )
        network = self.network()  # This checks the weights, also for their twin.
        if self.in_bfloat16:
            network = networks.in_bfloat16(encoder_spec(self.name))

        def packed(images: tf.Tensor) -> tf.Tensor:
            (output,) = tf.nest.flatten(networks.run(network, self._backbone.preprocessing(images)))
            return self._backbone.layout.pack(tf.cast(output, tf.float32), self.grid_size)

        if self.image_size < _ONE_BY_ONE_FROM or pixels.shape[0] == 1:
            return packed(pixels)
        at_once = 1 if tf.executing_eagerly() else 2
        singles = tf.map_fn(
            packed, pixels[:, None], parallel_iterations=at_once, fn_output_signature=tf.float32
        )
        return singles[:, 0]

    @property
    def can_merge_tokens(self) -> bool:
        return self._backbone.merging is not None and not self.grid_size

    def with_merged_tokens(self, pixels: tf.Tensor) -> tf.Tensor:
        """Nearly the features of one image `[1, size, size, 3]`, for less work."""
        summary = pkgutil.resolve_name(str(self._backbone.merging))
        return summary(self.network(), self._backbone.preprocessing(pixels))[:, None]

    def encode(self, pixels: np.ndarray, xla: bool = False) -> np.ndarray:
        """Features of a batch. XLA repays its compile time after some hundred images."""
        # Only the named backbones are known to compile.
        xla = (
            xla and isinstance(self._backbone, NamedBackbone) and self.image_size < _ONE_BY_ONE_FROM
        )
        self._encoded += len(pixels)
        if self._encoded <= _TRACING_PAYS_FROM and not xla:
            return self(tf.constant(pixels)).numpy()
        if xla not in self._compiled:
            self.network()
            spec = tf.TensorSpec([None, self.image_size, self.image_size, 3], tf.uint8)
            function = tf.function(self.__call__, jit_compile=xla, autograph=False)
            self._compiled[xla] = function.get_concrete_function(spec)
        return self._compiled[xla](tf.constant(pixels)).numpy()

    def get_config(self, stored: bool = False) -> dict[str, Any]:
        """`stored` says that the model's file holds the backbone's weights, even if shared."""
        stored = stored or self.private_network is not None
        return {
            "encoder": self.name,
            "grid_size": self.grid_size,
            "own_encoder": self._backbone.get_config(),
            "encoder_stored": stored,
            "encoder_fingerprint": None if stored else self._backbone.known_fingerprint,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Encoder:
        """A stored backbone comes back without its weights, which the model's file fills in."""
        backbone: NamedBackbone | OwnBackbone
        if config["own_encoder"]:
            backbone = OwnBackbone.from_config(config["own_encoder"], config["encoder"])
        else:
            backbone = NamedBackbone(config["encoder"], config["encoder_fingerprint"])
        if config["encoder_stored"]:
            backbone.make_private(keep_weights=False)
        return cls(backbone, grid_size=config["grid_size"])
