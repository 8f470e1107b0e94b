"""Captioning as graphs over standardised features. Python and both exports trace these."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from keras_caption.decoding import follow, rules
from keras_caption.decoding.beam import beam_search
from keras_caption.decoding.constraints import Phrase, automaton
from keras_caption.decoding.rules import IMPOSSIBLE, Captions
from keras_caption.decoding.sampling import sample
from keras_caption.decoding.settings import SamplingSettings, SearchSettings
from keras_caption.errors import CaptionError
from keras_caption.layers.decoder import Context, Decoder
from keras_caption.layers.noise import Noise
from keras_caption.tokens import PAD


def search(
    decoders: Sequence[Decoder],
    features: tf.Tensor,
    settings: SearchSettings,
    include: Sequence[Phrase] = (),
) -> Captions:
    """`beam_width` captions per image. Two directions pool their beams, and both score each."""
    chosen = in_direction(decoders, settings.direction)
    contexts = [_read(decoder, features, settings) for decoder in chosen]
    beams = [_search_one(*pair, settings, include) for pair in zip(chosen, contexts, strict=True)]
    if len(beams) == 1:
        return beams[0]
    tokens = tf.concat([beam.tokens for beam in beams], axis=1)
    totals = [_judge(*pair, tokens) for pair in zip(chosen, contexts, strict=True)]
    mean = tf.where(_is_new_caption(tokens), tf.add_n(totals) / len(totals), IMPOSSIBLE)
    return rules.best(rules.scored(tokens, mean, settings.length_penalty), settings.beam_width)


def draw(
    decoders: Sequence[Decoder],
    features: tf.Tensor,
    settings: SearchSettings,
    sampling: SamplingSettings,
    count: int,
    noise: Noise,
) -> Captions:
    """`count` random captions per image, from the first decoder of the direction."""
    decoder = in_direction(decoders, settings.direction)[0]
    context = _read(decoder, features, settings)
    state = decoder.start(context, count, settings.max_length + 1, None)
    drawn = sample(decoder.step_function(context), state, settings, sampling, noise)
    return Captions(decoder.in_own_order(drawn.tokens), drawn.scores)


def score(
    decoders: Sequence[Decoder], features: tf.Tensor, tokens: tf.Tensor, settings: SearchSettings
) -> tf.Tensor:
    """`[images, lanes]`: what `search` would score the captions `[images, lanes, time]`."""
    chosen = in_direction(decoders, settings.direction)
    totals = [_judge(decoder, _read(decoder, features, settings), tokens) for decoder in chosen]
    return rules.scored(tokens, tf.add_n(totals) / len(totals), settings.length_penalty).scores


def attention_maps(
    decoder: Decoder, features: tf.Tensor, tokens: tf.Tensor, settings: SearchSettings
) -> tf.Tensor:
    """`[images, time, locations]` for one caption per image, `tokens` `[images, time]`."""
    context = _read(decoder, features, settings)
    state = decoder.start(context, 1, tokens.shape[1], None)
    step = decoder.step_function(context)
    return follow.attention(step, state, tokens[:, None], decoder.sizes.locations)[:, 0]


def in_direction(decoders: Sequence[Decoder], direction: str) -> list[Decoder]:
    chosen = [d for d in decoders if direction in ("both", "backward" if d.backward else "forward")]
    if not chosen:
        raise CaptionError("Only a bidirectional model, such as blstm, can write backward.")
    return chosen


def _read(decoder: Decoder, features: tf.Tensor, settings: SearchSettings) -> Context:
    return {
        **decoder.read(features, None),
        "offsets": decoder.detectors.offsets(features),
        "likeliest_location": settings.likeliest_location,
    }


def _search_one(
    decoder: Decoder, context: Context, settings: SearchSettings, include: Sequence[Phrase]
) -> Captions:
    phrases = [phrase[::-1] if decoder.backward else phrase for phrase in include]
    table = automaton(phrases, decoder.sizes.vocabulary)
    state = decoder.start(context, len(table) * settings.beam_width, settings.max_length + 1, None)
    found = beam_search(decoder.step_function(context), state, table, settings)
    return Captions(decoder.in_own_order(found.tokens), found.scores)


def _judge(decoder: Decoder, context: Context, tokens: tf.Tensor) -> tf.Tensor:
    state = decoder.start(context, tokens.shape[1], tokens.shape[2], None)
    step = decoder.step_function(context)
    return follow.log_probability(step, state, decoder.in_own_order(tokens))


def _is_new_caption(tokens: tf.Tensor) -> tf.Tensor:
    """`[images, lanes]`: the lane holds a caption, and no earlier lane holds the same."""
    differences = tf.reduce_sum(tf.cast(tokens[:, :, None] != tokens[:, None], tf.int32), axis=-1)
    lanes = tf.range(tokens.shape[1])
    copies = tf.cast((differences == 0) & (lanes[None] < lanes[:, None]), tf.int32)
    return (tf.reduce_sum(copies, axis=-1) == 0) & (tokens[:, :, 0] != PAD)
