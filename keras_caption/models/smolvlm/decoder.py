"""The language model as a `Decoder`: it reads the picture and the prompt, and writes the answer."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from keras_caption.encoders.registry import EncoderSpec
from keras_caption.layers.decoder import Context, Decoder, Extras, Feed, Sizes
from keras_caption.layers.features import Features
from keras_caption.layers.llama import Cache, Llama, Pass
from keras_caption.layers.noise import Noise
from keras_caption.layers.shapes import shape_of
from keras_caption.models.smolvlm.weights import END_OF_TURN, language_weights, tokenizer_of
from keras_caption.text.tokens import END, START

State = dict[str, Any]

_AROUND_IMAGE = "<fake_token_around_image>"
_ANSWER = "\nAssistant:"
_UNWRITABLE = -1e9


class SmolVLMDecoder(Decoder):
    """The keys and values of the picture and the prompt are the context, which lanes share.

    Attributes:
        prompt: What training asks. A search brings its own.
    """

    pretrained = True
    lanes_at_once = 32  # A lane's cache grows by up to 80 KiB a token.

    def __init__(self, sizes: Sizes, spec: EncoderSpec, lora_rank: int, prompt: str):
        super().__init__(sizes)
        assert spec.shapes
        self.prompt, self._tokenizer = prompt, tokenizer_of(spec)
        self.llama = Llama(spec.shapes, functools.partial(language_weights, spec), lora_rank)

    def make_words(self) -> None:
        """The language model has its own tables."""

    def build_by_one_step(self) -> None:
        """Its weights are all made, and a step would download the makers'."""

    def read(self, features: Features, noise: Noise | None) -> Context:
        return self.read_with_prompt(features, self.prompt)

    def read_with_prompt(self, features: Features, prompt: str) -> Context:
        return self.read_chat(features, prompt or self.prompt)

    def read_chat(
        self, features: Features, prompt: str, hint: tf.Tensor | None = None, adapted: bool = True
    ) -> Context:
        """`hint` `[images, tokens]` holds each image's own words, which come before the prompt."""
        picture = tf.cast(features.grid, tf.float32)
        before, between, after = (
            tf.tile(self.llama.embed(tf.constant([ids])), [shape_of(picture)[0], 1, 1])
            for ids in self._chat(prompt)
        )
        own = [] if hint is None else [self.llama.embed(hint)]
        embedded = tf.concat([before, picture, between, *own, after], axis=1)[:, None]
        positions, adapters = tf.range(embedded.shape[2]), self.llama.adapters() if adapted else {}
        _, prefix = self.llama.run(embedded, Pass(positions, _causal(positions), adapters))
        return {"prefix": prefix, "adapters": adapters}

    def start(self, context: Context, lanes: int, length: Any, noise: Noise | None) -> State:
        """The cache grows token by token, unless the graph has fixed shapes, as TFLite needs."""
        keys = context["prefix"][0][0]
        images, _, heads, _, depth = shape_of(keys)
        tokens = length if isinstance(images, int) else 0 * images
        empty = tf.zeros([images, lanes, heads, tokens, depth], keys.dtype)
        return {
            "cache": [(empty, empty) for _ in context["prefix"]],
            "time": tf.zeros([images, lanes], tf.int32),
        }

    def step(
        self, embedded: tf.Tensor, context: Context, state: State, noise: Noise | None
    ) -> tuple[tf.Tensor, State, Extras]:
        time, some = tf.reduce_max(state["time"])[None], state["cache"][0][0]
        slot = visible = None
        if some.shape[3] is not None:
            places = tf.range(some.shape[3])
            slot, visible = tf.cast(places == time, some.dtype)[:, None], (places <= time)[None]

        def remember(block: int, new: Cache) -> Cache:
            keys, values = (
                tf.concat([old, one], axis=3) if slot is None else old + slot * one
                for old, one in zip(state["cache"][block], new, strict=True)
            )
            return keys, values

        given = _after_prefix(context, time, visible)._replace(remember=remember)
        hidden, caches = self.llama.run(tf.expand_dims(embedded, 2), given)
        return tf.squeeze(hidden, 2), {"cache": caches, "time": state["time"] + 1}, {}

    def unroll(
        self,
        embedded: tf.Tensor,
        context: Context,
        noise: Noise | None,
        feed: Feed | None = None,
        real: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, Extras]:
        times = tf.range(shape_of(embedded)[0])
        given = _after_prefix(context, times, _causal(times))
        hidden, _ = self.llama.run(tf.transpose(embedded, [1, 2, 0, 3]), given)
        return tf.transpose(hidden, [2, 0, 1, 3]), {}

    def readout(self, hidden: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        return hidden

    def embed(self, tokens: tf.Tensor) -> tf.Tensor:
        """`START` stands for the last token of the chat so far."""
        return self.llama.embed(
            tf.where(tf.equal(tokens, START), self._tokenizer.ids_of(_ANSWER)[-1], tokens)
        )

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """No special token but the end can be written."""
        has_text = np.array(list(map(bool, self._tokenizer.token_bytes[: self.sizes.vocabulary])))
        has_text[END] = True
        return self.llama.logits(outputs) + np.where(has_text, 0, _UNWRITABLE).astype(np.float32)

    def cross_entropy(self, outputs: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits = self.llama.logits(outputs)
        target = tf.gather(logits, targets, batch_dims=1)
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        return loss, target - tf.reduce_mean(logits, axis=1)

    def _chat(self, prompt: str) -> tuple[list[int], ...]:
        """The ids before the picture, the one after it, and the rest up to `START`."""
        text, special = self._tokenizer.ids_of, self._tokenizer.special_id
        around = special(_AROUND_IMAGE)
        return (
            [special("<|im_start|>"), *text("User:"), around, special("<global-img>")],
            [around],
            [*text(prompt), special(END_OF_TURN), *text(_ANSWER)[:-1]],
        )


def _causal(times: tf.Tensor) -> tf.Tensor:
    return times <= times[:, None]


def _after_prefix(context: Context, times: tf.Tensor, visible: tf.Tensor | None) -> Pass:
    prefix = context["prefix"]
    return Pass(times + prefix[0][0].shape[3], visible, context["adapters"], prefix)
