"""The config in a model's file, and making a model from one: as it was, or with more words."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable
from typing import Any, TypeVar

import keras

from keras_caption.data.vocabulary import Vocabulary
from keras_caption.decoding.confidence import Calibration
from keras_caption.encoders.encoder import Encoder
from keras_caption.metrics.training_record import TrainingRecord
from keras_caption.model_file import FORMAT_VERSION
from keras_caption.new_words.tables import copy_into_larger

Model = TypeVar("Model", bound=keras.Model)


def config_of(model: keras.Model) -> dict[str, Any]:
    encoder = model.encoder.get_config(stored=model.backbone is not None)
    calibration, record = model.generator.calibration, model.blueprint.training_record
    chosen = {name: encoder.pop(name) for name in ("encoder", "grid_size")}
    return {
        "format_version": FORMAT_VERSION,
        "name": model.name,
        "architecture": model.architecture,
        "arguments": {**chosen, **model.blueprint.arguments},
        "vocabulary": model.vocabulary.get_config(),
        "search": dataclasses.asdict(model.generator.defaults),
        "memory_size": model.decoders[0].sizes.memory,
        "detected": list(model.decoders[0].sizes.detected),
        "lexicon": model.decoders[0].detectors.lexicon.get_config(),
        **encoder,
        "metadata": copy.deepcopy(model.metadata),
        "calibration": calibration and calibration.get_config(),
        "training_record": record and record.get_config(),
    }


def built_from(kind: type[Model], config: dict[str, Any], encoder: Encoder | None = None) -> Model:
    """A model without its weights. The encoder is the config's, unless one is given."""
    encoder = encoder or Encoder.from_config({**config, **config["arguments"]})
    model = kind(
        Vocabulary(**config["vocabulary"]),
        name=config["name"],
        _memory_size=config["memory_size"],
        _detected=config["detected"],
        **{**config["arguments"], "encoder": encoder},
    )
    model.set_search_defaults(**config["search"])
    model.metadata.update(config["metadata"])
    for decoder in model.decoders:
        decoder.detectors.restore_lexicon(config.get("lexicon"))
    channels = encoder.feature_shape[1]
    model.generator.calibration = Calibration.from_config(config.get("calibration"), channels)
    model.blueprint.training_record = TrainingRecord.from_config(config.get("training_record"))
    return model


def copy_of(
    model: Model, words: Iterable[str] = (), detected: bool = False, **arguments: Any
) -> Model:
    """An uncompiled copy in the current dtype policy, with any new words after the old."""
    config, words = config_of(model), list(words)
    if words:
        config["vocabulary"]["words"] += words
        del config["vocabulary"]["splitting"]  # They were found by today's rules.
        config["calibration"] = None
    if detected:
        ids = map(Vocabulary(**config["vocabulary"]).ids.get, words)
        config["detected"] = list(dict.fromkeys([*config["detected"], *ids]))
    config["arguments"].update({k: v for k, v in arguments.items() if v is not None})
    twin = built_from(type(model), config, model.encoder)
    twin.standardize.set_weights(model.standardize.get_weights())
    for old, new in zip(model.decoders, twin.decoders, strict=True):
        copy_into_larger(old, new)
    if len(twin.vocabulary) > len(model.vocabulary):
        twin.metadata.pop("scores", None)
    return twin
