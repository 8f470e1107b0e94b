"""Soft attention with our layer sizes, written the way captioning tutorials write it.

Every caption is a row with its own copy of the features. The attention keys and the vocabulary
projection are computed inside the time loop. The search takes one image at a time from Python.
"""

from __future__ import annotations

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from keras.layers import Dense, Dropout, Embedding, LSTMCell

from keras_caption.text.tokens import END, PAD, START


class TutorialModel:
    def __init__(self, words: int, width: int, attention: int):
        self.project, self.initial = Dense(width, "relu"), Dense(2 * width, "tanh")
        self.keys, self.query, self.score = Dense(attention), Dense(attention), Dense(1)
        self.embed, self.gate, self.cell = Embedding(words, width), Dense(1), LSTMCell(width)
        self.deep, self.dropout, self.output = Dense(width), Dropout(0.3), Dense(words)
        self.optimizer = keras.optimizers.AdamW(global_clipnorm=1.0)

    def build(self, features: tf.Tensor) -> None:
        self.step(tf.fill([len(features)], START), *self.read(features))
        layers = [layer for layer in vars(self).values() if isinstance(layer, keras.Layer)]
        self.variables = [variable for layer in layers for variable in layer.trainable_variables]
        self.optimizer.build(self.variables)

    def read(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        values = self.project(tf.cast(features, tf.float32))
        output, memory = tf.split(self.initial(tf.reduce_mean(values, axis=1)), 2, axis=-1)
        return values, output, memory

    def step(
        self,
        words: tf.Tensor,
        values: tf.Tensor,
        output: tf.Tensor,
        memory: tf.Tensor,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        joint = tf.tanh(self.keys(values) + tf.expand_dims(self.query(output), 1))
        weights = tf.nn.softmax(tf.squeeze(self.score(joint), -1))
        attended = tf.reduce_sum(tf.expand_dims(weights, -1) * values, axis=1)
        attended *= tf.sigmoid(self.gate(output))
        embedded = self.embed(words)
        _, (output, memory) = self.cell(tf.concat([embedded, attended], -1), [output, memory])
        deep = tf.tanh(embedded + self.deep(tf.concat([output, attended], -1)))
        return self.output(self.dropout(deep, training=training)), output, memory

    def train_step(self, features: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        """`features` is `[captions, locations, channels]`, `tokens` `[captions, time]`."""
        length = tokens.shape[1] or tf.shape(tokens)[1]
        inputs = tf.pad(tokens, [[0, 0], [1, 0]], constant_values=START)
        with tf.GradientTape() as tape:
            values, *state = self.read(features)

            def advance(time: tf.Tensor, loss: tf.Tensor, *state: tf.Tensor) -> list[tf.Tensor]:
                logits, *after = self.step(
                    tf.gather(inputs, time, axis=1), values, state[0], state[1], True
                )
                targets = tf.gather(tokens, time, axis=1)
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
                return [
                    time + 1,
                    loss + tf.reduce_mean(tf.where(targets != PAD, losses, 0)),
                    *after,
                ]

            _, loss, *_ = tf.while_loop(
                lambda time, *_: time < length, advance, [0, 0.0, *state], maximum_iterations=length
            )
        self.optimizer.apply(tape.gradient(loss, self.variables), self.variables)
        return loss

    def searcher(self, beam: int, length: int, xla: bool) -> Callable[[np.ndarray], list[int]]:
        """A beam search of exactly `length` words and the end token, for one image."""
        read = tf.function(self.read, jit_compile=xla, autograph=False)

        @tf.function(jit_compile=xla, autograph=False)
        def step(words: tf.Tensor, totals: tf.Tensor, *state: tf.Tensor) -> list[tf.Tensor]:
            logits, output, memory = self.step(words, state[0], state[1], state[2])
            scores = tf.reshape(totals[:, None] + tf.nn.log_softmax(logits), [-1])
            totals, picks = tf.math.top_k(scores, beam)
            parents, words = picks // logits.shape[1], picks % logits.shape[1]
            return [parents, words, totals, tf.gather(output, parents), tf.gather(memory, parents)]

        def search(features: np.ndarray) -> list[int]:
            values, *state = (tf.repeat(part, beam, axis=0) for part in read(features[None]))
            words, totals = tf.fill([beam], START), tf.constant([0.0] + [-1e9] * (beam - 1))
            captions: list[list[int]] = [[]] * beam
            for _ in range(length + 1):
                parents, words, totals, *state = step(words, totals, values, *state)
                pairs = zip(parents.numpy(), words.numpy(), strict=True)
                captions = [[*captions[parent], word] for parent, word in pairs]
            return [word for word in captions[0] if word != END]

        return search
