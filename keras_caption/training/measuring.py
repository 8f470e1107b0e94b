"""What a model measures on a sample of its training data, beside what it learns from it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_caption.data.spec import Examples, provenances_of
from keras_caption.decoding.forced import outputs_of
from keras_caption.decoding.generator import Generator
from keras_caption.encoders.encoder import Encoder
from keras_caption.layers import pooling
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.features import Features
from keras_caption.layers.memory import directions
from keras_caption.text.tokens import END, MAX_CAPTION_TOKENS, PAD

_WHOLE_EXAMPLES, _SUMMARIES = 256, 2048
_FEWEST_TO_STANDARDIZE = 4  # The mean and variance of fewer photos would give them away.


def is_trained(decoders: Sequence[Decoder]) -> bool:
    return _is_pretrained(decoders) or bool(np.any(decoders[0].words.mean_output.numpy()))


def _is_pretrained(decoders: Sequence[Decoder]) -> bool:
    """A language model comes with its own scale and biases, and nothing is measured for it."""
    return getattr(decoders[0], "pretrained", False)


class Measurer:
    """Reads its sample once, unless the encoder is being trained. All workers read the same."""

    def __init__(self, dataset: tf.data.Dataset, encoder: Encoder, generator: Generator):
        self._dataset, self._encoder, self._vocabulary = dataset, encoder, generator.vocabulary
        self._standardize, self._decoders = generator.standardize, generator.decoders
        self._stages, self._memory = generator.stages, generator.stages.memory
        self._bank = generator.stages.names  # as it was before this run
        self._groups: list[np.ndarray] | None = None
        self._provenances = provenances_of(dataset)

    def adapt(self) -> None:
        """A new model starts from standardised features and from the words' frequencies."""
        if _is_pretrained(self._decoders):
            return
        features, scenes = self._sample[0]
        self._standardize.adapt(features)
        if len(np.unique(features[:, 0], axis=0)) < _FEWEST_TO_STANDARDIZE:
            values = features.astype(np.float32)
            mean, scale = self._standardize.mean, self._standardize.scale
            mean.assign(np.full(mean.shape, values.mean()))
            scale.assign(np.full(scale.shape, 1 / (values.std() + 1e-6)))
        counts = sum(each.token_counts for each in self._provenances)
        if not self._provenances:
            lengths, counts = self._vocabulary.measure(list(itertools.chain(*scenes)))
            counts[END] = len(lengths)
        log_counts = np.log(counts + 1.0)
        for decoder in self._decoders:
            decoder.words.bias.assign(log_counts - log_counts.mean())

    def remember(self) -> None:
        """Stores what the model needs of this data later: only statistics over many photos.

        That is each decoder's mean output, the means of groups of photos, and which photos its
        bank of names must leave to the decoder.
        """
        if _is_pretrained(self._decoders):
            return
        is_moving = self._encoder.trainable
        (features, scenes), summaries = self._read() if is_moving else self._sample
        captions = self._vocabulary.encode([scene[0] for scene in scenes]).to_list()
        ended = [[*ids[:MAX_CAPTION_TOKENS], END] for ids in captions]
        tokens = tf.constant(keras.utils.pad_sequences(ended, padding="post")[:, None])
        for decoder in self._decoders:
            outputs, _ = outputs_of(decoder, self._standardize(features), tokens)
            decoder.words.mean_output.assign(np.mean(outputs.numpy(), axis=0, dtype=np.float32))
        if is_moving or self._groups is None:
            photos = self._standardize(summaries)
            self._groups = pooling.groups_of(directions(photos).numpy())
            self._mark_domain(self._groups, photos)
        # A preset's groups stay behind the few of a fine-tuning, unless the encoder has moved.
        means = [group.mean(axis=0) for group in self._groups]
        means += [] if is_moving else list(self._memory.means())
        none = np.zeros((0, summaries.shape[-1]), np.float32)
        self._memory.store(np.array(means) if means else none, none if is_moving else None)

    def _mark_domain(self, groups: Sequence[np.ndarray], photos: Features) -> None:
        """So that no name overwrites what these captions have taught the decoder to say."""
        bank, naming = self._bank, self._stages.naming()
        if not (bank and naming) or bank.only_learned:
            return
        if groups:
            rows = np.concatenate([list(map(pooling.boundary, groups)), bank.domain])
            bank = dataclasses.replace(bank, domain=np.unique(rows, axis=0))
        else:
            names = sorted({*bank.domain_names, *naming.shown(photos)})
            bank = dataclasses.replace(bank, domain_names=names)
        self._stages.use_names(bank)

    @functools.cached_property
    def _sample(self) -> tuple[Examples, np.ndarray]:
        return self._read()

    def _read(self) -> tuple[Examples, np.ndarray]:
        """The first examples whole, and the summaries `[images, 1, channels]` of more."""
        wanted = _WHOLE_EXAMPLES if self._encoder.trainable else _SUMMARIES
        whole, summaries = [], []
        for index, (features, scene) in enumerate(itertools.islice(self._examples(), wanted)):
            summaries.append(features[:1].copy())
            if index < _WHOLE_EXAMPLES:
                whole.append((features, scene))
        arrays, scenes = zip(*whole, strict=True)
        return Examples(np.stack(arrays), scenes), np.stack(summaries)

    def _examples(self) -> Iterator[tuple[np.ndarray, tuple[str, ...]]]:
        """One by one, from each of several data sets in turn."""
        sources = [each.examples() for each in self._provenances] or [self._from_batches()]
        singles = [(one for many in each for one in zip(*many, strict=True)) for each in sources]
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*singles)))

    def _from_batches(self) -> Iterator[Examples]:
        """For a data set that was built by hand."""
        for batch in self._dataset:
            features = batch["features"] if "features" in batch else self._encoder(batch["pixels"])
            real = np.any(batch["tokens"] != PAD, axis=(1, 2))
            rows = batch["tokens"].numpy()[real]
            scenes = [
                tuple(self._vocabulary.decode(ids) for ids in row if ids.any()) for row in rows
            ]
            yield Examples(features.numpy()[real], scenes)
