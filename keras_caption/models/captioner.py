"""What every architecture can do: caption, learn words, save and export."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import tensorflow as tf

from keras_caption.captions import Caption
from keras_caption.data.images import Photo, is_one_photo, load_pixels, open_photo
from keras_caption.data.vocabulary import Vocabulary
from keras_caption.decoding.settings import (
    MAX_BEAM_WIDTH,
    SamplingSettings,
    SearchSettings,
    check_whole_number,
)
from keras_caption.errors import CaptionError
from keras_caption.files import PathLike
from keras_caption.models import inference
from keras_caption.models.stored import StoredModel
from keras_caption.models.writer import Writer

if TYPE_CHECKING:
    from keras_caption.data.prepared import PreparedData
    from keras_caption.pictures.attention import AttentionPicture

_PHOTOS_AT_ONCE = 16


class Captioner(StoredModel):
    """A pretrained encoder, a vocabulary and a decoder per direction. Use one of its subclasses.

    Args:
        vocabulary: Usually `data.vocabulary`.
        encoder: The name of a pretrained encoder.
        grid_size: Pools the encoder's grid to this many cells a side.
        embedding_dim: The width of the word embedding.
        units: The width of the LSTMs.
        dropout: The dropout rate in training.
        tie_output: Whether the output layer is the embedding's transpose, as `learn` requires.
        seed: Decides the first weights, the order of the data and all noise in training.

    The captioning methods take these search settings as keywords: `beam_width`, `max_length`,
    `length_penalty`, `no_repeat_ngram`, `direction` and `likeliest_location`.
    """

    def __init__(self, vocabulary: Vocabulary, *args: Any, **kwargs: Any):
        super().__init__(vocabulary, *args, **kwargs)
        self._writer = Writer(self)

    @overload
    def caption(self, photos: Photo, **settings: Any) -> str: ...
    @overload
    def caption(self, photos: Iterable[Photo], **settings: Any) -> list[str]: ...

    def caption(self, photos: Any, **settings: Any) -> str | list[str]:
        """The best caption of a photo, or of each of several.

        A photo is a path, encoded bytes, a Pillow image or a uint8 array. `include=` names words
        that the caption must hold.
        """
        best = [captions[0].text for captions in self.search(photos, num_captions=1, **settings)]
        return best[0] if is_one_photo(photos) else best

    def search(
        self,
        photos: Photo | Iterable[Photo],
        *,
        num_captions: int | None = None,
        include: str | Sequence[str] = (),
        **settings: Any,
    ) -> list[list[Caption]]:
        """For each photo, (`text`, `score`) pairs, best first: the whole beam by default."""
        if num_captions is not None:
            check_whole_number("num_captions", num_captions, 1, MAX_BEAM_WIDTH)
            width = settings.get("beam_width")
            if width is None:
                settings["beam_width"] = max(num_captions, self._settings().beam_width)
            elif 0 < width < num_captions:
                raise CaptionError(
                    f"num_captions ({num_captions}) cannot exceed beam_width ({width})."
                )
        resolved, phrases = self._settings(**settings), self._writer.phrases(include)
        return [
            captions[:num_captions]
            for features in self._encode(photos)
            for captions in self._writer.search(features, resolved, phrases)
        ]

    def sample(
        self,
        photos: Photo | Iterable[Photo],
        *,
        num_captions: int = 1,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        **settings: Any,
    ) -> list[list[Caption]]:
        """For each photo, random (`text`, `score`) pairs. With a seed, they depend on no other."""
        check_whole_number("num_captions", num_captions, 1, MAX_BEAM_WIDTH)
        resolved, sampling = self._settings(**settings), SamplingSettings(temperature, top_k, top_p)
        drawn = []
        for features in itertools.chain.from_iterable(self._encode(photos)):
            draw_seed = int.from_bytes(os.urandom(4)) if seed is None else seed
            stateless = (draw_seed % 2**31, 0)
            drawn += self._writer.sample(
                features[None], resolved, sampling, num_captions, stateless
            )
        return drawn

    def attention_picture(
        self, photo: Photo, *, include: str | Sequence[str] = (), **settings: Any
    ) -> AttentionPicture:
        """A panel per word of the caption. It shows in a notebook, and has `save(path)`."""
        from keras_caption.pictures.attention import AttentionPicture

        self._require_attention()
        resolved, phrases = self._settings(**settings), self._writer.phrases(include)
        image = open_photo(photo)
        (found,) = self._writer.explain(next(self._encode(image)), resolved, phrases)
        hard = self.architecture == "hard"
        return AttentionPicture(image, found.pieces, found.attention, found.caption.text, hard)

    def set_search_defaults(self, **settings: Any) -> None:
        """Changes the search settings that this model uses by default. They are saved with it."""
        self._record.search = self._settings(**settings)

    def learn(self, data: PreparedData, words: str | Sequence[str]) -> Captioner:
        """A copy that also knows `words`, learned from every photo in `data`.

        Every other word keeps its id and its logits.
        """
        from keras_caption.training.new_words import learn_words

        return learn_words(self, data, [words] if isinstance(words, str) else words)

    def extended(
        self, vocabulary: Vocabulary, *, seed: int | None = None, dropout: float | None = None
    ) -> Captioner:
        """An uncompiled copy to fine-tune, which adds the words it lacks. Old ids stay."""
        if vocabulary.tokenizer != self.vocabulary.tokenizer:
            raise CaptionError(
                f"The model's tokenizer is {self.vocabulary.tokenizer!r}, so it cannot take the "
                f"words of a {vocabulary.tokenizer!r} vocabulary."
            )
        copy = self._copy(vocabulary.words, seed=seed, dropout=dropout)
        # By this, a checkpoint tells runs from different starting models apart.
        weights = hashlib.sha256(b"".join(w.numpy().tobytes() for w in self.trainable_weights))
        copy.metadata["started_from"] = f"weights {weights.hexdigest()[:8]}"
        longest = max(vocabulary.max_length, self._settings().max_length)
        copy.set_search_defaults(max_length=longest)
        return copy

    def export(  # type: ignore[override]
        self, filepath: PathLike, format: str = "tf_saved_model", *args: Any, **options: Any
    ) -> None:
        """Writes a SavedModel, or with `format="tflite"` a TFLite bundle, and checks it."""
        from keras_caption.export.api import export_model

        export_model(self, filepath, format, *args, **options)

    def call(self, inputs: tf.Tensor | dict[str, tf.Tensor]) -> tf.Tensor:
        """The best caption's token ids, for a batch of a data set, of pixels or of features."""
        if not isinstance(inputs, dict):
            inputs = {"pixels" if len(inputs.shape) == 4 else "features": inputs}
        features = self._standardized(inputs)
        return inference.search(list(self.decoders), features, self._settings()).tokens[:, 0]

    def _settings(self, **changes: Any) -> SearchSettings:
        """The model's search settings with some changed. `None` changes nothing."""
        known = [field.name for field in dataclasses.fields(SearchSettings)]
        if unknown := changes.keys() - known:
            raise TypeError(f"Unknown settings {sorted(unknown)}. The search takes {known}.")
        given = {name: value for name, value in changes.items() if value is not None}
        settings = dataclasses.replace(self._record.search, **given)
        inference.in_direction(self.decoders, settings.direction)
        return settings

    def _require_attention(self) -> None:
        if not self.decoders[0].attends:
            raise CaptionError(
                f"The architecture {self.architecture!r} has no attention to show. "
                "Use a soft, hard or transformer model."
            )

    def _encode(self, photos: Any) -> Iterator[np.ndarray]:
        size = self._encoder.image_size
        remaining = iter([photos] if is_one_photo(photos) else photos)
        while batch := list(itertools.islice(remaining, _PHOTOS_AT_ONCE)):
            yield self._encoder.encode(np.stack([load_pixels(photo, size) for photo in batch]))
