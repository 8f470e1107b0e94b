"""The plain values from which a captioner is built: in memory, in its file, and when it loads."""

from __future__ import annotations

import copy
import dataclasses
import pkgutil
import random
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import keras

from keras_caption.decoding.settings import check_whole_number
from keras_caption.encoders.encoder import Encoder
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Sizes
from keras_caption.metrics.training_record import TrainingRecord, record_beside
from keras_caption.presets import model_path
from keras_caption.presets.architectures import MAX_WIDTH
from keras_caption.storage.files import PathLike
from keras_caption.storage.model_file import (
    DESCRIPTION,
    FORMAT_VERSION,
    check_before_loading,
    read_config,
)
from keras_caption.text.loading import tokenizer_of
from keras_caption.training.rehearsal import Rehearsal

if TYPE_CHECKING:
    from keras_caption.models.captioner import Captioner

_MAX_MEMORY = 2048

Model = TypeVar("Model", bound=keras.Model)


@dataclasses.dataclass
class Config:
    """A plain object, which Keras neither wraps nor tracks."""

    arguments: dict[str, Any]  # the constructor's, without vocabulary and encoder
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    training_record: TrainingRecord | None = None
    # The search settings that the user chose since the model was made or loaded. `fit` keeps them.
    chosen_settings: set[str] = dataclasses.field(default_factory=set)

    def __post_init__(self) -> None:
        arguments = self.arguments
        for name in ("embedding_dim", "units"):
            arguments[name] = check_whole_number(name, arguments[name], 1, MAX_WIDTH)
        arguments["seed"] = check_whole_number("seed", arguments["seed"], 0, 2**32 - 1)
        if not 0 <= arguments["dropout"] < 1:
            raise CaptionError(
                f"dropout must be at least 0 and below 1, but is {arguments['dropout']}."
            )

    def record_training(self, captions: Iterable[str], photo_digests: Iterable[bytes]) -> None:
        """Notes that the model trains on these, for `evaluate`."""
        record = self.training_record or TrainingRecord()
        self.training_record = record.adding(captions, photo_digests=photo_digests)

    def sizes(self, words: int, feature_shape: tuple[int, int]) -> Sizes:
        return Sizes(
            vocabulary=words,
            channels=feature_shape[1],
            locations=feature_shape[0] - 1,
            embedding=self.arguments["embedding_dim"],
            units=self.arguments["units"],
            dropout=self.arguments["dropout"],
            tied=self.arguments["tie_output"],
        )

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Keras's initialisers take their seeds from `random`, whose state belongs to the user."""
        state = random.getstate()
        random.seed(self.arguments["seed"])
        try:
            yield
        finally:
            random.setstate(state)


def default_memory_size(words: int) -> int:
    return min(_MAX_MEMORY, 8 * words)


def config_of(model: keras.Model) -> dict[str, Any]:
    encoder = model.encoder.get_config(stored=model.backbone is not None)
    record, doubled = model.config.training_record, model.generator.doubled
    chosen = {name: encoder.pop(name) for name in ("encoder", "grid_size")}
    return {
        "format_version": FORMAT_VERSION,
        "name": model.name,
        "architecture": model.architecture,
        "arguments": {**chosen, **model.config.arguments},
        "vocabulary": model.vocabulary.get_config(),
        "search": dataclasses.asdict(model.generator.defaults),
        "doubled_words": None if doubled is None else sorted(doubled),
        "rehearsal": model.rehearsal and model.rehearsal.get_config(),
        **model.generator.stages.get_config(),
        **encoder,
        "metadata": copy.deepcopy(model.metadata),
        "training_record": record and record.get_config(),
    }


def built_from(kind: type[Model], config: dict[str, Any], encoder: Encoder | None = None) -> Model:
    """A model without its weights. The encoder is the config's, unless one is given."""
    encoder = encoder or Encoder.from_config({**config, **config["arguments"]})
    model = kind(
        tokenizer_of(config["vocabulary"]),
        name=config["name"],
        _memory_size=config["memory_size"],
        _detected=config["detected"],
        **{**config["arguments"], "encoder": encoder},
    )
    restore_state(model, config)
    return model


def restore_state(model: keras.Model, config: dict[str, Any]) -> None:
    """What a model has learned or been told since it was built, apart from its weights."""
    model.set_search_defaults(**config["search"])
    model.config.chosen_settings.clear()
    model.metadata.update(config["metadata"])
    model.generator.stages.restore(config)
    if config["doubled_words"] is not None:
        model.generator.allow_doubling(config["doubled_words"])
    model.rehearsal = Rehearsal.from_config(config["rehearsal"])
    if record := TrainingRecord.from_config(config["training_record"]):  # Older files hold one.
        model.config.training_record = record


def load(model: PathLike | None = None) -> Captioner:
    """Opens a preset by name, a `.keras` file or a training run's folder; by default, a preset."""
    path = model_path(model)
    if path.suffix == DESCRIPTION:
        return pkgutil.resolve_name("keras_caption.models:SmolVLM").from_config(read_config(path))
    check_before_loading(path)
    if path.suffix != ".keras":
        raise CaptionError(f"Keras opens a model only if its name ends in .keras. Rename {path}.")
    try:
        loaded = keras.saving.load_model(path)
    except (TypeError, ValueError) as error:
        raise CaptionError(f"Keras cannot open {path}. {_cause(error)}") from error
    loaded.config.training_record = record_beside(path) or loaded.config.training_record
    return loaded


def _cause(error: BaseException) -> str:
    """Keras wraps the first error in one per level, each with that level's whole config."""
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    if missing := re.search(r"Could not (?:locate|deserialize) \w+ '([^']+)'", str(error)):
        return (
            f"It needs {missing[1]}, which is not part of keras-caption. In Python, first import "
            "the code that defines it and registers it with register_keras_serializable."
        )
    if "safe_mode" in str(error):
        return (
            "Its encoder has a Lambda layer, which is program code. If you trust the file, open "
            "it with keras.saving.load_model(path, safe_mode=False)."
        )
    return str(error)[:500]
