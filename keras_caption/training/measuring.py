"""What a model measures on a sample of its training data, beside what it learns from it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from keras_caption.data.spec import Examples, provenances_of
from keras_caption.decoding.forced import outputs_of
from keras_caption.decoding.generator import Generator
from keras_caption.encoders.encoder import Encoder
from keras_caption.layers.decoder import Decoder
from keras_caption.layers.memory import directions
from keras_caption.text.tokens import END, MAX_CAPTION_TOKENS, PAD

_WHOLE_EXAMPLES = 256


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
        self._memory, self._generator = generator.stages.memory, generator
        self._provenances = provenances_of(dataset)

    def adapt(self) -> None:
        """A new model starts from standardised features and from the words' frequencies."""
        if _is_pretrained(self._decoders):
            return
        features, scenes = self._sample[0]
        self._standardize.adapt(features)
        counts = sum(each.token_counts for each in self._provenances)
        if not self._provenances:
            lengths, counts = self._vocabulary.measure(list(itertools.chain(*scenes)))
            counts[END] = len(lengths)
        log_counts = np.log(counts + 1.0)
        for decoder in self._decoders:
            decoder.words.bias.assign(log_counts - log_counts.mean())

    def cede_names(self) -> None:
        """Leaves to the decoder the things that it is about to see, in their captions' own words.

        That is each photo's name, and those of its broader words that its captions use.
        """
        if not (namer := self._generator.stages.namer()):
            return
        summaries, scenes = self._sample[1]
        ceded = set(namer.bank.ceded)
        for (name, *broader), scene in zip(
            namer.subjects(summaries[:, 0].astype(np.float32)), scenes, strict=True
        ):
            said = " ".join(scene).lower()
            ceded.update([name], (word for word in broader if re.search(rf"\b{word}\b", said)))
        self._generator.stages.use_names(dataclasses.replace(namer.bank, ceded=sorted(ceded)))

    def remember(self) -> None:
        """Stores what lets the model learn new words without this data.

        That is each decoder's mean output, and the photos in its memory.
        """
        if _is_pretrained(self._decoders):
            return
        (features, scenes), (summaries, _) = (
            self._read() if self._encoder.trainable else self._sample
        )
        captions = self._vocabulary.encode([scene[0] for scene in scenes]).to_list()
        ended = [[*ids[:MAX_CAPTION_TOKENS], END] for ids in captions]
        tokens = tf.constant(keras.utils.pad_sequences(ended, padding="post")[:, None])
        photos = list(directions(self._standardize(summaries)).numpy())
        for decoder in self._decoders:
            outputs, _ = outputs_of(decoder, self._standardize(features), tokens)
            decoder.words.mean_output.assign(np.mean(outputs.numpy(), axis=0, dtype=np.float32))
        # A preset's photos stay behind the few of a fine-tuning, unless the encoder has moved.
        older = [] if self._encoder.trainable else list(self._memory.remembered())
        self._memory.store(np.array(photos + older))

    @functools.cached_property
    def _sample(self) -> tuple[Examples, Examples]:
        return self._read()

    def _read(self) -> tuple[Examples, Examples]:
        """The first examples whole, and the summaries `[images, 1, channels]` of more."""
        memory = self._memory.size
        wanted = _WHOLE_EXAMPLES if self._encoder.trainable else max(memory, _WHOLE_EXAMPLES)
        whole, summaries = [], []
        for index, (features, scene) in enumerate(itertools.islice(self._examples(), wanted)):
            summaries.append((features[:1].copy(), scene))
            if index < _WHOLE_EXAMPLES:
                whole.append((features, scene))
        return _stacked(whole), _stacked(summaries)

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


def _stacked(examples: Sequence[tuple[np.ndarray, tuple[str, ...]]]) -> Examples:
    features, scenes = zip(*examples, strict=True)
    return Examples(np.stack(features), scenes)
