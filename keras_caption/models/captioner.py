"""The one model class. It owns its parts, and hands each job to the part that does it."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self, overload

import keras
import numpy as np
import tensorflow as tf

from keras_caption.data.prepared import PreparedData
from keras_caption.data.spec import DatasetSpec
from keras_caption.data.stream import Batch
from keras_caption.decoding.generator import Generator
from keras_caption.decoding.settings import SamplingSettings
from keras_caption.decoding.stages import Stages
from keras_caption.encoders.encoder import Encoder
from keras_caption.encoders.networks import float32_policy
from keras_caption.encoders.registry import DEFAULT_ENCODER
from keras_caption.export.api import export_model
from keras_caption.export.pipeline import Pipeline
from keras_caption.images.photos import Photo, is_one_photo, open_photo
from keras_caption.images.pixels import square_pixels
from keras_caption.layers.decoder import Decoder, Sizes
from keras_caption.layers.features import Features, Standardize
from keras_caption.layers.learned_words import LearnedWords
from keras_caption.layers.memory import PhotoMemory
from keras_caption.learning.lesson import read_lesson
from keras_caption.metrics.training_record import without_private_data
from keras_caption.models import copies, saving, teaching, validation
from keras_caption.models.captioning import Captioning, opened
from keras_caption.models.config import (
    Config,
    built_from,
    config_of,
    default_memory_size,
    restore_state,
)
from keras_caption.models.fit_run import FitRun
from keras_caption.models.weights import summary_lines, weight_names
from keras_caption.storage.files import PathLike
from keras_caption.storage.model_file import current_config
from keras_caption.text.caption import Caption
from keras_caption.text.tokenizer import Tokenizer
from keras_caption.text.vocabulary import Vocabulary
from keras_caption.training.calibrating import calibrate
from keras_caption.training.measuring import Measurer, is_trained
from keras_caption.training.objectives import Inputs, Meters, objective_of, validation_outcome
from keras_caption.training.recipe import SELF_CRITICAL_LEARNING_RATE, Recipe
from keras_caption.training.rehearsal import Rehearsal
from keras_caption.training.schedules import Clock, ScheduledSampling
from keras_caption.training.strategies import (
    on_own_device,
    replicated_steps,
    sum_over_replicas,
    workers_of,
)
from keras_caption.training.teacher_forcing import Outcome
from keras_caption.training.updates import apply_gradients

if TYPE_CHECKING:
    from keras_caption.visualization.attention import AttentionPicture


class Captioner(keras.Model):
    """An encoder, a vocabulary and a decoder per direction. A subclass defines `make_decoders`.

    Args:
        vocabulary: Usually `data.vocabulary`.
        encoder: The name of a pretrained encoder, or an `Encoder`.
        grid_size: Pools the encoder's grid to this many cells a side. With 0 the model reads only
            the image's summary, and can then also be trained from text.
        embedding_dim: The width of the word embedding.
        units: The width of the LSTMs.
        dropout: The dropout rate in training.
        tie_output: Whether the output layer is the embedding's transpose, as `learn` requires.
        seed: Decides the first weights, the order of the data and all noise in training.
        **options: Plain values for `make_decoders`. They are saved with the model.

    The captioning methods take these search settings as keywords: `beam_width`, `max_length`,
    `length_penalty`, `no_repeat_ngram`, `no_repeat_words`, `direction`, `likeliest_location`,
    `diversity`, `exclude`, `start`, `sentence` and `names`. With `ensemble=`, more models of the
    same vocabulary write together.
    """

    architecture = "custom"
    default_learning_rate = 3e-3
    default_sampling: ScheduledSampling | None = None
    vocabulary: Any  # a `Vocabulary`, but for a language model's own `Tokenizer`
    optimizer: Any
    compiled: bool

    def __init__(
        self,
        vocabulary: Tokenizer,
        encoder: str | Encoder = DEFAULT_ENCODER,
        *,
        grid_size: int | None = None,
        embedding_dim: int = 256,
        units: int = 256,
        dropout: float = 0.3,
        tie_output: bool = True,
        seed: int = 0,
        name: str | None = None,
        _memory_size: int | None = None,
        _detected: Iterable[int] = (),
        **options: Any,
    ):
        if not isinstance(vocabulary, Tokenizer):
            raise TypeError(
                f"vocabulary must be a Vocabulary, such as data.vocabulary, but is {vocabulary!r}."
            )
        super().__init__(name=name, autocast=False)
        shared = {"embedding_dim": embedding_dim, "units": units, "dropout": dropout}
        self.config = Config({**shared, "tie_output": tie_output, "seed": seed, **options})
        self.vocabulary, self.seed = vocabulary, self.config.arguments["seed"]
        self.encoder = (encoder if isinstance(encoder, Encoder) else Encoder(encoder)).copy(
            grid_size
        )
        if self.compute_dtype == "bfloat16":
            self.encoder.prefer_bfloat16()
        shape = self.encoder.feature_shape
        with self.config.seeded():
            self.standardize = Standardize(shape)
            sizes = self.config.sizes(len(vocabulary), shape)
            self.decoders = self.make_decoders(sizes, **options)
            for decoder in self.decoders:
                decoder.build_by_one_step()
        self.memory = PhotoMemory(_memory_size or default_memory_size(len(vocabulary)), shape[1])
        self.learned_words = LearnedWords(_detected, len(vocabulary), shape[1])
        self.backbone = self.encoder.private_network  # Through this, Keras trains and saves it.
        stages = Stages(
            self.vocabulary, self.standardize, self.decoders[0], self.memory, self.learned_words
        )
        self.generator = Generator(self.vocabulary, self.standardize, self.decoders, stages)
        self.clock, self.recipe, self.meters = Clock(), Recipe(), Meters()
        self.objective = objective_of(self.recipe, self.decoders, self.clock)
        self.rehearsal: Rehearsal | None = None
        self._predicting = threading.Lock()  # Keras keeps the state of `predict` on the model.
        self.built = True

    def make_decoders(self, sizes: Sizes, /) -> list[Decoder]:
        """One decoder, or a forward and a backward one."""
        raise TypeError("Captioner is the base class. Use one such as ShowAttendAndTell.")

    @property
    def metadata(self) -> dict[str, Any]:
        """Notes that are saved with the model and shown by `info`. Any JSON values may be added."""
        return self.config.metadata

    def summary(
        self, *args: Any, print_fn: Callable[..., Any] | None = None, **kwargs: Any
    ) -> None:
        """Prints the encoder and each weight with its shape."""
        title = f"{type(self).__name__} with {len(self.vocabulary.words):,} words"
        lines = summary_lines(title, self.encoder, self.weights, weight_names(self))
        (print_fn or print)("\n".join(lines))

    # Captioning

    @overload
    def caption(self, photos: Photo, **settings: Any) -> str: ...
    @overload
    def caption(self, photos: Iterable[Photo], **settings: Any) -> list[str]: ...

    def caption(self, photos: Any, **settings: Any) -> str | list[str]:
        """The best caption of a photo, or of each of several.

        A photo is a path, an open file, encoded bytes, a Pillow image, an array or a tensor.
        `include=` names words that the caption must hold.
        """
        best = [captions[0].text for captions in self.search(photos, num_captions=1, **settings)]
        return best[0] if is_one_photo(photos) else best

    def search(
        self,
        photos: Photo | Iterable[Photo],
        *,
        num_captions: int | None = None,
        include: str | Sequence[str] = (),
        ensemble: Captioner | Iterable[Captioner] = (),
        **settings: Any,
    ) -> list[list[Caption]]:
        """For each photo, a list of (`text`, `score`), best first: the whole beam by default."""
        return Captioning(self, ensemble).search(photos, num_captions, include, **settings)

    def sample(
        self,
        photos: Photo | Iterable[Photo],
        *,
        num_captions: int = 1,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        ensemble: Captioner | Iterable[Captioner] = (),
        **settings: Any,
    ) -> list[list[Caption]]:
        """For each photo, random (`text`, `score`) pairs. With a seed, they depend on no other."""
        sampling = SamplingSettings(temperature, top_k, top_p)
        return Captioning(self, ensemble).sample(photos, num_captions, sampling, seed, **settings)

    def embed(self, photos: Photo | Iterable[Photo]) -> np.ndarray:
        """`[photos, channels]`: the encoder's summary of each photo, scaled to length 1."""
        empty = np.zeros((0, self.encoder.feature_shape[1]), np.float32)
        summaries = (packed[:, 0].copy() for packed in Captioning(self).encode(photos))
        return keras.utils.normalize(np.concatenate([empty, *summaries]))

    def attention_picture(
        self,
        photo: Photo,
        *,
        include: str | Sequence[str] = (),
        ensemble: Captioner | Iterable[Captioner] = (),
        **settings: Any,
    ) -> AttentionPicture:
        """A panel per word of the caption. It shows in a notebook, and has `save(path)`."""
        # matplotlib is slow to load.
        from keras_caption.visualization.attention import AttentionPicture

        image = open_photo(photo)
        found = Captioning(self, ensemble).explain(image, include, **settings)
        hard = self.architecture == "hard"
        return AttentionPicture(image, found.pieces, found.attention, found.caption.text, hard)

    def set_search_defaults(self, **settings: Any) -> None:
        """Changes the search settings that this model uses by default. They are saved with it."""
        self.generator.defaults = self.generator.settings(**settings)
        self.config.chosen_settings.update(settings)
        self.predict_function = None  # It was traced with the earlier ones.

    def calibrate(self, data: PreparedData, split: str = "val") -> None:
        """Gives captions a `confidence`, fitted on 100 or more photos that were not trained on."""
        calibrate(self.generator, self.encoder, data, split, self.config.training_record)

    def is_calibrated(self) -> bool:
        """Whether `confidence` is a probability. After more training it only orders captions."""
        return self.generator.stages.is_calibrated

    def call(self, inputs: tf.Tensor | Batch) -> tf.Tensor:
        """The best caption's token ids, for a batch of a data set, of pixels or of features."""
        if not isinstance(inputs, dict):
            inputs = {"pixels" if len(inputs.shape) == 4 else "features": inputs}
        found = self.generator.search_graph(self._features(inputs), self.generator.defaults)
        return found.tokens[:, 0]

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        """Keras's `predict`: each best caption's token ids, for photos or for packed features."""
        validation.check_predict(x)
        are_features = tuple(getattr(x, "shape", ()))[1:] == self.encoder.feature_shape
        if not are_features and (
            is_one_photo(x) or isinstance(x, list | tuple | np.ndarray | tf.Tensor)
        ):
            size, via = self.encoder.image_size, self.encoder.resized_via
            x = np.stack([square_pixels(image, size, via) for image in opened(x)])
        with self._predicting:
            if not are_features:
                self.encoder.network()  # Loaded now, not while a graph is traced.
            return super().predict(x, *args, **kwargs)

    # Training

    def compile(  # type: ignore[override]
        self,
        optimizer: keras.Optimizer | str | None = None,
        *,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        label_smoothing: float = 0.1,
        scheduled_sampling: ScheduledSampling | bool | None = None,
        self_critical: bool = False,
        encoder_learning_rate: float | None = None,
        jit_compile: bool | str = False,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        auto_scale_loss: bool = True,
        **refused: Any,
    ) -> None:
        """Chooses how `fit` trains. The loss is built in; the last four arguments are Keras's.

        Args:
            optimizer: By default AdamW, warmed up and decayed over the epochs given to `fit`.
            learning_rate: The default optimiser's peak rate.
            weight_decay: The default optimiser's; 0.1 by default.
            label_smoothing: The share of each target that is spread over all words.
            scheduled_sampling: A `ScheduledSampling`, or a bool. Only BLSTM-S has it by default.
            self_critical: Trains on the CIDEr-D of sampled captions. For a trained model.
            encoder_learning_rate: Fine-tunes the encoder too. For a trained model.
        """
        validation.check_compile(**refused)
        if scheduled_sampling is None and not self_critical:
            scheduled_sampling = self.default_sampling
        self.recipe = Recipe.of_arguments(
            self._usual_learning_rate(self_critical),
            own_optimizer=optimizer is not None,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            label_smoothing=label_smoothing,
            scheduled_sampling=scheduled_sampling,
            self_critical=self_critical,
            encoder_learning_rate=encoder_learning_rate,
        )
        self.objective = objective_of(self.recipe, self.decoders, self.clock)
        with self._distribute_strategy.scope() if self._distribute_strategy else nullcontext():
            self.encoder.set_trainable(encoder_learning_rate is not None)
            self.backbone = self.encoder.private_network
            super().compile(
                self.recipe.default_optimizer(self.clock) if optimizer is None else optimizer,
                # XLA compiles anew for each caption length, so it is never chosen unasked.
                jit_compile=jit_compile is True,
                run_eagerly=run_eagerly,
                steps_per_execution=steps_per_execution,
                auto_scale_loss=auto_scale_loss,
            )
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
            self.meters = Meters(self.objective.metric_names)

    def dataset_spec(self) -> DatasetSpec:
        """What `data.dataset` has to know of this model."""
        rehearsed = None
        if self.rehearsal and not (self.recipe.self_critical or self.encoder.trainable):
            rehearsed = functools.partial(
                self.rehearsal.examples, lambda: copies.copy_of(self).generator
            )
        return DatasetSpec(
            owner=self.clock,
            vocabulary=self.vocabulary,
            encoder=self.encoder,
            epoch_seed=functools.partial(self.clock.epoch_seed, self.seed),
            few_shapes=bool(self.jit_compile),
            workers=workers_of(self.distribute_strategy),
            rehearsal=rehearsed,
        )

    def adapt(self, dataset: tf.data.Dataset) -> None:
        """Measures the features' scale and words' frequencies, as `fit` does for a new model."""
        validation.check_dataset(dataset, self.dataset_spec())
        Measurer(dataset, self.encoder, self.generator).adapt()

    def is_adapted(self) -> bool:
        return self.standardize.is_adapted() or is_trained(self.decoders)

    def fit(  # type: ignore[override]
        self,
        x: tf.data.Dataset,
        y: None = None,
        batch_size: None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: list[keras.callbacks.Callback] | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Keras's `fit`, on a data set from `data.dataset("train", model)`."""
        self._assert_compile_called("fit")
        held_out, steps = kwargs.get("validation_data"), kwargs.get("steps_per_epoch")
        for dataset in [x] if held_out is None else [x, held_out]:
            validation.check_dataset(dataset, self.dataset_spec())
        validation.check_fit(self.recipe, is_trained(self.decoders), batch_size, callbacks or ())
        validation.check_unweighted(y=y, **kwargs)
        if verbose == "auto" and not (sys.stdout.isatty() or "ipykernel" in sys.modules):
            verbose = 2  # Keras would draw its progress bar into a log.
        run = FitRun(self, x, callbacks or (), steps)
        with run.running(held_out, epochs) as epochs_done:
            kwargs["initial_epoch"] = max(epochs_done, kwargs.get("initial_epoch", 0))
            kwargs["shuffle"] = False  # The data set shuffles itself, and Keras would warn.
            return super().fit(x, y, None, epochs, verbose, run.callbacks, **kwargs)

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        gradients, outcomes = on_own_device(self, self._gradients)(batch)
        gradients, caption_losses = sum_over_replicas(
            gradients, [each.caption_losses for each in outcomes]
        )
        apply_gradients(
            self.optimizer, gradients, self.trainable_variables, self.recipe, self.backbone
        )
        for decoder, total_and_count in zip(self.decoders, caption_losses, strict=True):
            if total_and_count:
                decoder.observe(tf.math.divide_no_nan(*total_and_count))
        self.clock.tick()
        return self.meters.report(outcomes)

    def _gradients(self, batch: Batch) -> tuple[list[tf.Tensor], list[Outcome]]:
        noise = self.clock.noise(self.seed)
        with tf.GradientTape() as tape:
            given = Inputs(self._features(batch), batch["tokens"], bool(self.jit_compile))
            outcomes = [self.objective.outcome(each, given, noise, tape) for each in self.decoders]
            loss = tf.reduce_sum(batch["weight"] * tf.add_n([each.loss for each in outcomes]))
            loss = self.optimizer.scale_loss(loss)
        variables = self.trainable_variables
        gradients = tape.gradient(loss, [v.value for v in variables], unconnected_gradients="zero")
        return list(map(tf.convert_to_tensor, gradients)), outcomes

    def test_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        given = Inputs(self._features(batch), batch["tokens"], bool(self.jit_compile))
        smoothing = self.recipe.label_smoothing
        return self.meters.report([validation_outcome(d, given, smoothing) for d in self.decoders])

    def train_on_batch(self, x: Batch, *args: Any, return_dict: bool = False, **kwargs: Any) -> Any:
        """One step on a batch of `data.dataset`. The default optimiser is at its peak rate."""
        self._assert_compile_called("train_on_batch")
        validation.check_batch(x, self.dataset_spec())
        if not self.is_adapted():
            self.adapt(tf.data.Dataset.from_tensors(x))
        self.clock.hold_at_peak()
        self.generator.stages.doubt_confidence()
        self.make_train_function()
        return self._on_batch(self.train_function, x, return_dict)

    def test_on_batch(self, x: Batch, *args: Any, return_dict: bool = False, **kwargs: Any) -> Any:
        self._assert_compile_called("test_on_batch")
        validation.check_batch(x, self.dataset_spec())
        self.make_test_function()
        with self.meters.validating():
            return self._on_batch(self.test_function, x, return_dict)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Keras's `evaluate`: the teacher-forced loss. `keras_caption.evaluate` scores captions."""
        validation.check_batch(getattr(x, "element_spec", None), self.dataset_spec())
        with self.meters.validating():
            return super().evaluate(x, *args, **kwargs)

    @property
    def metrics(self) -> list[keras.Metric]:
        return self.meters.current

    # Copies with more words

    def learn(self, data: PreparedData | None = None, words: str | Sequence[str] = ()) -> Self:
        """A copy that also knows `words`: from every photo in `data`, or else from the names alone.

        Every other word keeps its id and its logits.
        """
        validation.check_learner(self.decoders[0].words.tied, is_trained(self.decoders))
        typed = [words] if isinstance(words, str) else list(words)
        if data is None:
            return teaching.with_names(self, typed)
        return teaching.taught(self, read_lesson(data, typed, self.vocabulary, self.encoder))

    def extended(
        self,
        vocabulary: Vocabulary,
        *,
        seed: int | None = None,
        dropout: float | None = None,
        rehearse: bool | None = None,
        grid_size: int | None = None,
    ) -> Self:
        """An uncompiled copy to fine-tune, which adds the words it lacks. Old ids stay.

        Args:
            rehearse: If this model reads only summaries, the copy also trains on this model's
                captions of photos that it remembers, and so keeps what it knew. By default, only
                a model that has no names and gains no grid does. Turn it off for a new language.
            grid_size: A transformer that reads only summaries gains a grid of this many cells a
                side; 0 is none. By default, given `data.vocabulary`, some of that data's photos
                are encoded, and it gains one if the grid helps to predict their captions.
        """
        return copies.extended(self, vocabulary, rehearse, grid_size, seed=seed, dropout=dropout)

    # Saving and exporting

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
            include_encoder: For use offline. Your own or a fine-tuned encoder is always included.
        """
        saving.save_model(self, filepath, overwrite, include_optimizer, include_encoder)

    def save_weights(self, filepath: PathLike, overwrite: bool = True) -> None:  # type: ignore[override]
        """Keras's `save_weights`, with what else the model has learned from its captions."""
        saving.save_weights(self, filepath, overwrite, super().save_weights)

    def load_weights(self, filepath: PathLike, skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Keras's `load_weights`. The model then writes the captions of the one that was saved."""
        saved = None if skip_mismatch else saving.saved_config(self, filepath)
        super().load_weights(filepath, skip_mismatch=skip_mismatch, **kwargs)
        if saved:
            restore_state(self, saved)

    def export(  # type: ignore[override]
        self, filepath: PathLike, format: str = "tf_saved_model", *args: Any, **options: Any
    ) -> None:
        """Writes and checks a SavedModel, or the `format` `"tflite"` or `"web"`."""
        export_model(self.pipeline(), filepath, format, *args, **options)

    def pipeline(self) -> Pipeline:
        """The parts that an export is made of, in float32 whatever the model was trained in."""
        with float32_policy():
            plain = self if self.compute_dtype == "float32" else self._in_current_policy()
        images = self.metadata.get("trained_on", {}).get("images")
        return Pipeline(self.architecture, plain.encoder, plain.generator, training_images=images)

    def get_config(self) -> dict[str, Any]:
        return without_private_data(config_of(self))

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return built_from(cls, current_config(config))

    def save_own_variables(self, store: Any) -> None:
        self.generator.stages.save_arrays(store)

    def load_own_variables(self, store: Any) -> None:
        self.generator.stages.load_arrays(store)

    def get_compile_config(self) -> dict[str, Any]:
        return saving.compile_config(self)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        if config:
            saving.compile_from(self, config)

    def _in_current_policy(self) -> Self:
        return copies.copy_of(self)

    def _features(self, batch: Batch) -> Features:
        packed = batch["features"] if "features" in batch else self.encoder(batch["pixels"])
        return self.standardize(packed)

    def _usual_learning_rate(self, self_critical: bool) -> float:
        if self_critical:
            return SELF_CRITICAL_LEARNING_RATE
        # Running an interrupted cell again must ask for the same run, though the weights moved.
        if self.clock.interrupted and self.recipe.learning_rate:
            return self.recipe.learning_rate
        if self.generator.stages.names_anything:  # It does not rehearse, so it must overwrite less.
            return self.default_learning_rate / 5
        return self.default_learning_rate / (3 if is_trained(self.decoders) else 1)

    def _on_batch(self, function: Callable[..., Any], batch: Batch, return_dict: bool) -> Any:
        """Keras's own methods would wrap the batch in a tuple of inputs and targets."""
        self.reset_metrics()
        logs = {name: float(value) for name, value in function(iter([batch])).items()}
        return logs if return_dict else [logs[meter.name] for meter in self.metrics]

    def _make_function(self, step: Callable[[Batch], Any]) -> Callable[[Any], Any]:
        if self.distribute_strategy.num_replicas_in_sync > 1:
            return replicated_steps(self, step)
        return super()._make_function(step)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Everything is built already, and Keras's attempt fails between workers."""
