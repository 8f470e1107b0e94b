"""A captioner's parts, and how they go into a `.keras` file and come back."""

from __future__ import annotations

import copy
import dataclasses
import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_caption.data.vocabulary import Vocabulary
from keras_caption.decoding.settings import SearchSettings, check_whole_number
from keras_caption.encoders.encoder import Encoder
from keras_caption.encoders.registry import DEFAULT_ENCODER
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike, atomic_path
from keras_caption.layers.decoder import Sizes
from keras_caption.layers.standardize import Standardize
from keras_caption.model_file import FORMAT_VERSION, check_format_version
from keras_caption.training.loop import TrainingLoop

_MAX_WIDTH = 8192
_MAX_MEMORY = 2048


@dataclasses.dataclass
class _Record:
    """Plain values, kept where Keras does not wrap and track them."""

    arguments: dict[str, Any]
    search: SearchSettings
    metadata: dict[str, Any]


class StoredModel(TrainingLoop):
    architecture: str

    def __init__(
        self,
        vocabulary: Vocabulary,
        encoder: str = DEFAULT_ENCODER,
        *,
        grid_size: int | None = None,
        embedding_dim: int = 256,
        units: int = 256,
        dropout: float = 0.3,
        tie_output: bool = True,
        seed: int = 0,
        name: str | None = None,
        _options: dict[str, Any] | None = None,
        _memory_size: int | None = None,
        _memory_copies: int = 1,
        _detected: Iterable[int] = (),
    ):
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(
                f"vocabulary must be a Vocabulary, such as data.vocabulary, but is {vocabulary!r}."
            )
        embedding_dim = check_whole_number("embedding_dim", embedding_dim, 1, _MAX_WIDTH)
        units = check_whole_number("units", units, 1, _MAX_WIDTH)
        seed = check_whole_number("seed", seed, 0, 2**32 - 1)
        if not 0 <= dropout < 1:
            raise CaptionError(f"dropout must be at least 0 and below 1, but is {dropout}.")
        super().__init__(name=name, autocast=False)
        self.vocabulary, self.seed = vocabulary, seed
        self._encoder = Encoder(encoder, grid_size)
        self.backbone = None  # The encoder's network, only if its weights belong in the file.
        sizes = Sizes(
            vocabulary=len(vocabulary),
            channels=self._encoder.spec.channels,
            locations=self._encoder.grid_size**2,
            embedding=embedding_dim,
            units=units,
            dropout=dropout,
            tied=tie_output,
            memory=_memory_size or min(_MAX_MEMORY // _memory_copies, 8 * len(vocabulary)),
            detected=tuple(_detected),
        )
        with _seeded(seed):
            self.standardize = Standardize(self._encoder.feature_shape)
            self.decoders = self._make_decoders(sizes, **(_options or {}))
        arguments = {
            "encoder": encoder,
            "grid_size": self._encoder.grid_size,
            "embedding_dim": embedding_dim,
            "units": units,
            "dropout": dropout,
            "tie_output": tie_output,
            "seed": seed,
            **(_options or {}),
        }
        self._record = _Record(arguments, SearchSettings(max_length=vocabulary.max_length), {})
        self.built = True

    @property
    def metadata(self) -> dict[str, Any]:
        """Notes that are saved with the model and shown by `info`. Any JSON values may be added."""
        return self._record.metadata

    def save(  # type: ignore[override]
        self,
        filepath: PathLike,
        overwrite: bool = True,
        *,
        include_optimizer: bool = True,
        include_encoder: bool = False,
    ) -> None:
        """Writes one `.keras` file.

        Args:
            include_optimizer: A compiled model's optimiser state triples the size.
            include_encoder: For use offline. A fine-tuned encoder is always included.
        """
        if Path(filepath).suffix != ".keras":
            raise CaptionError(f"A model's file name must end in .keras, but is {filepath}.")
        if not overwrite and Path(filepath).exists():
            raise CaptionError(f"{filepath} exists. Choose another name, or allow overwriting.")
        self._refresh_memory()
        with ExitStack() as restore, atomic_path(filepath) as partial:
            if include_encoder and self.backbone is None:
                self.backbone = self._encoder.network()
                restore.callback(self._drop_backbone)
            if not include_optimizer:
                restore.enter_context(self._uncompiled())
            keras.saving.save_model(self, partial)

    def get_config(self) -> dict[str, Any]:
        stored = self.backbone is not None
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "architecture": self.architecture,
            "arguments": dict(self._record.arguments),
            "vocabulary": self.vocabulary.get_config(),
            "search": dataclasses.asdict(self._record.search),
            "memory_size": self.decoders[0].sizes.memory,
            "detected": list(self.decoders[0].sizes.detected),
            "encoder_stored": stored,
            "encoder_fingerprint": None if stored else self._encoder.known_fingerprint,
            "metadata": copy.deepcopy(self.metadata),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        check_format_version(config)
        model = cls(
            Vocabulary(**config["vocabulary"]),
            name=config["name"],
            _memory_size=config["memory_size"],
            _detected=config["detected"],
            **config["arguments"],
        )
        model._record.search = SearchSettings(**config["search"])
        model.metadata.update(config["metadata"])
        model._encoder.known_fingerprint = config["encoder_fingerprint"]
        if config["encoder_stored"]:
            model.backbone = model._encoder.own_network()
        return model

    def _make_decoders(self, sizes: Sizes, /) -> list[Any]:
        raise TypeError("Captioner is the base class. Use one such as ShowAttendAndTell.")

    def _drop_backbone(self) -> None:
        del self.backbone
        self.backbone = None

    def _standardized(self, batch: dict[str, tf.Tensor]) -> tf.Tensor:
        features = batch["features"] if "features" in batch else self._encoder(batch["pixels"])
        return self.standardize(features)

    def _copy(self, words: Iterable[str] = (), detected: bool = False, **arguments: Any) -> Self:
        """An uncompiled copy in the current dtype policy, with any new words after the old."""
        self._refresh_memory()
        config = self.get_config()
        words = list(words)
        config["vocabulary"]["words"] += words
        if detected:
            ids = map(Vocabulary(**config["vocabulary"]).tokens.index, words)
            config["detected"] = list(dict.fromkeys([*config["detected"], *ids]))
        config["arguments"].update({k: v for k, v in arguments.items() if v is not None})
        twin = self.from_config(config)
        if self.backbone is not None:
            twin.backbone.set_weights(self.backbone.get_weights())
        twin.standardize.set_weights(self.standardize.get_weights())
        for old, new in zip(self.decoders, twin.decoders, strict=True):
            new.words.bias.assign(np.full(new.words.size, np.mean(old.words.bias.numpy())))
            for source, target in zip(old.weights, new.weights, strict=True):
                value = np.array(target.numpy())
                value[tuple(slice(size) for size in source.shape)] = source.numpy()
                target.assign(value)
        if len(twin.vocabulary) > len(self.vocabulary):
            twin.metadata.pop("scores", None)
        return twin


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras's initialisers take their seeds from `random`, whose state belongs to the user."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
