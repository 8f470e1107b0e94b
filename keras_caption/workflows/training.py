"""A whole training run in a folder: what `keras-caption train` does."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_caption import models
from keras_caption.callbacks.caption_scores import CaptionScores
from keras_caption.callbacks.checkpoint import FILE_NAME, Checkpoint, read_state
from keras_caption.callbacks.progress import Progress
from keras_caption.data.destination import input_files
from keras_caption.data.prepared import PreparedData
from keras_caption.encoders.registry import DEFAULT_ENCODER, TEXT_ENCODER, encoder_spec
from keras_caption.errors import CaptionError
from keras_caption.metrics.training_record import record_path, write_record
from keras_caption.models.config import load
from keras_caption.presets import model_path
from keras_caption.presets.architectures import (
    ARCHITECTURES,
    DEFAULT_ARCHITECTURE,
    SUMMARY_ARCHITECTURE,
)
from keras_caption.storage import migrations
from keras_caption.storage.files import locked
from keras_caption.storage.model_file import read_config
from keras_caption.text.counting import counted
from keras_caption.training.devices import announce_devices, policy_for, precision, require_memory
from keras_caption.training.strategies import workers_of
from keras_caption.workflows.run_ending import calibrate_run, warn_of_old_language
from keras_caption.workflows.run_folder import (
    CHECKPOINTS,
    MODEL_FILE,
    check_run_folder,
    is_runs_model,
    write_curves,
    write_log,
)

_SMOLVLM = "smolvlm"


@dataclass(frozen=True)
class Plan:
    """Each dict holds only the arguments that the user gave."""

    architecture: str | None = None
    start_from: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    patience: int | None = None
    seed: int = 0
    rehearse: bool | None = None
    prompt: str | None = None
    lora_rank: int | None = None
    bfloat16: bool | None = None
    float16: bool = False
    overwrite: bool = False
    vocabulary: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    compile: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def start_config(self) -> dict[str, Any]:
        return read_config(model_path(self.start_from)) if self.start_from else {}

    @property
    def start_architecture(self) -> str | None:
        return self.start_config.get("architecture")

    @property
    def is_second_phase(self) -> bool:
        return bool(self.compile.get("self_critical")) or "encoder_learning_rate" in self.compile

    @property
    def scores_in_bfloat16(self) -> bool | None:
        """A finished model is judged in its usual precision, unless the user turned that off."""
        return False if self.bfloat16 is False or self.float16 else None


def train(
    data: PreparedData, folder: Path, plan: Plan, strategy: tf.distribute.Strategy
) -> list[dict[str, float]]:
    """Trains, or carries on, and leaves the best model in the folder. Returns each epoch's logs."""
    if plan.start_architecture != _SMOLVLM and (plan.prompt or plan.lora_rank is not None):
        raise CaptionError("--prompt and --lora-rank are for SmolVLM. Add --from smolvlm-256m.")
    policy = "mixed_float16" if plan.float16 else policy_for(plan.start_architecture, plan.bfloat16)
    if workers_of(strategy).index:
        with precision(policy):
            return _fit(data, folder, plan, strategy)
    check_run_folder(folder, _inputs(data, plan), plan.overwrite)
    with locked(folder):
        with precision(policy):
            history = _fit(data, folder, plan, strategy)
        write_log(folder, history)
        write_curves(folder, history)
        calibrate_run(folder / MODEL_FILE, data, plan.scores_in_bfloat16)
        if plan.start_from:
            warn_of_old_language(folder / MODEL_FILE, plan.start_from, data)
    return history


def default_epochs(images: int, plan: Plan, gains_grid: bool) -> int:
    if plan.start_architecture == _SMOLVLM:
        return 3 if images < 2_000 else 1
    if plan.start_from and plan.is_second_phase:
        return 2
    if plan.start_from and not gains_grid:  # Reading a grid has to be learned from nothing.
        return 10 if images < 2_000 else 5
    return 40 if images < 100 else 20 if images < 2_000 else 8


def _inputs(data: PreparedData, plan: Plan) -> Iterator[Path]:
    yield from [model_path(plan.start_from)] if plan.start_from else ()
    yield from data.text.files if data.text else ()
    yield from input_files(data.folder) if data.splits else ()


def _fit(
    data: PreparedData, folder: Path, plan: Plan, strategy: tf.distribute.Strategy
) -> list[dict[str, float]]:
    checkpoint = Checkpoint(folder / CHECKPOINTS)
    if (file := folder / CHECKPOINTS / FILE_NAME).exists():
        plan = _as_it_began(plan, read_state(file))
    with strategy.scope():
        model = _continued_model(data, plan) if plan.start_from else _new_model(data, plan)
        if plan.prompt:
            model.set_search_defaults(prompt=plan.prompt)
        require_memory(model.count_params())
        model.compile(**plan.compile)
    had_grid = plan.start_config.get("arguments", {}).get("grid_size")
    gains_grid = bool(model.encoder.grid_size and not had_grid)
    epochs = plan.epochs or default_epochs(_training_scenes(data), plan, gains_grid)
    announce_devices()
    callbacks: list[keras.callbacks.Callback] = [checkpoint]
    training, validation = data.dataset("train", model, plan.batch_size), None
    if "val" in data.splits:
        validation = data.dataset("val", model, plan.batch_size)
        scores = CaptionScores(
            data, folder / MODEL_FILE, patience=plan.patience, stop_early=bool(plan.patience)
        )
        hide = keras.callbacks.LambdaCallback(on_epoch_end=_hide_scores)
        callbacks += [scores] if scores.judges else [scores, hide]
    is_chief = not workers_of(strategy).index
    if is_chief:
        callbacks += _loggers(folder, checkpoint, model, data)
    model.fit(training, validation_data=validation, epochs=epochs, callbacks=callbacks, verbose=0)
    if is_chief and (validation is None or not is_runs_model(folder / MODEL_FILE)):
        model.save(folder / MODEL_FILE, include_optimizer=False)
    return checkpoint.history


def _as_it_began(plan: Plan, state: dict[str, Any]) -> Plan:
    """What the user cannot or did not choose stays as it was, whatever today's defaults are."""
    names = ["grid_size"] if plan.start_from else []
    if not plan.start_from and (plan.architecture or DEFAULT_ARCHITECTURE) in ("soft", "hard"):
        names = ["reinforce_weight", "entropy_weight"]
    stored = {name: state["settings"][name] for name in names if name in state["settings"]}
    vocabulary = {**plan.vocabulary, **migrations.vocabulary_options(state)}
    return replace(plan, vocabulary=vocabulary, model={**stored, **plan.model})


def _hide_scores(epoch: int, logs: dict[str, float]) -> None:
    """Keeps scores of too few photos from the screen, the log and the curves."""
    for name in ("val_cider", "val_bleu_4", "val_distinct"):
        del logs[name]


def _training_scenes(data: PreparedData) -> int:
    if data.text is None:
        return data.photos.split("train").images
    return data.splits.get("train", 0) + len(data.text.scenes)


def _new_model(data: PreparedData, plan: Plan) -> models.Captioner:
    if plan.compile.get("self_critical"):
        raise CaptionError("--self-critical is a second phase. Name a trained model with --from.")
    chosen = {**({"encoder": TEXT_ENCODER, "grid_size": 0} if data.text else {}), **plan.model}
    encoder = encoder_spec(chosen.get("encoder", DEFAULT_ENCODER))
    has_grid = chosen.get("grid_size", encoder.default_grid)
    usual = DEFAULT_ARCHITECTURE if has_grid else SUMMARY_ARCHITECTURE
    _check_bidirectional(plan, plan.architecture or usual)
    class_name, arguments = ARCHITECTURES[plan.architecture or usual]
    vocabulary = counted(data.captions("train"), **plan.vocabulary)
    return getattr(models, class_name)(vocabulary, seed=plan.seed, **arguments, **chosen)


def _continued_model(data: PreparedData, plan: Plan) -> models.Captioner:
    base = load(plan.start_from)
    _check_bidirectional(plan, base.architecture)
    have = {"architecture": base.architecture, **base.get_config()["arguments"]}
    if base.architecture != _SMOLVLM:
        have["tokenizer"] = base.vocabulary.tokenizer
    wanted = {"architecture": plan.architecture, **plan.vocabulary, **plan.model}
    for name, value in wanted.items():
        if name in have.keys() - {"dropout", "grid_size"} and value not in (None, have[name]):
            raise CaptionError(
                f"--from keeps the model's {name.replace('_', ' ')}, {have[name]}, so it cannot be "
                f"{value}. Leave that option out, or train without --from."
            )
    options: dict[str, Any] = {
        "seed": plan.seed,
        "dropout": plan.model.get("dropout"),
        "rehearse": plan.rehearse,
    }
    if base.architecture == _SMOLVLM:
        if plan.vocabulary or wanted.get("grid_size", have["grid_size"]) != have["grid_size"]:
            raise CaptionError("SmolVLM keeps its own tokens and grid. Leave their options out.")
        return base.extended(base.vocabulary, lora_rank=plan.lora_rank, **options)  # type: ignore[call-arg]
    if plan.vocabulary.get("lowercase") and not base.vocabulary.is_lower_case:
        raise CaptionError("--from keeps the model's capitals. Leave --lowercase out.")
    vocabulary = counted(
        data.captions("train"), **{**plan.vocabulary, "tokenizer": have["tokenizer"]}
    )
    vocabulary.counted_from = data
    grid_size = plan.model.get("grid_size", have["grid_size"] if plan.is_second_phase else None)
    return base.extended(vocabulary, grid_size=grid_size, **options)


def _check_bidirectional(plan: Plan, architecture: str | None) -> None:
    if "bidirectional" in plan.model and architecture != "transformer":
        raise CaptionError(
            "--bidirectional is for --architecture transformer. The LSTM with two directions is "
            "--architecture blstm."
        )


def _loggers(
    folder: Path, checkpoint: Checkpoint, model: models.Captioner, data: PreparedData
) -> list[keras.callbacks.Callback]:
    def record(logs: Any) -> None:
        assert model.config.training_record
        source = data.folder if data.splits else None
        write_record(record_path(folder / MODEL_FILE), model.config.training_record, source)

    def log_epoch(epoch: int, logs: dict[str, float]) -> None:
        write_log(folder, [*checkpoint.history, {"epoch": epoch + 1, **logs}])

    loggers = [
        Progress(),
        keras.callbacks.LambdaCallback(on_train_begin=record, on_epoch_end=log_epoch),
    ]
    if importlib.util.find_spec("tensorboard"):
        loggers.append(keras.callbacks.TensorBoard(folder / "tensorboard", write_graph=False))
    return loggers
