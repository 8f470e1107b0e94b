"""Handing gradients to the optimiser."""

from __future__ import annotations

import keras
import tensorflow as tf

from keras_caption.training.recipe import Recipe


def apply_gradients(
    optimizer: keras.Optimizer,
    gradients: list[tf.Tensor],
    variables: list[keras.Variable],
    recipe: Recipe,
    backbone: keras.Model | None,
) -> None:
    if recipe.encoder_learning_rate is not None and backbone is not None:
        # The encoder's own rate shrinks its update, which works with any one optimiser.
        rate = recipe.learning_rate or optimizer.learning_rate
        ratio = tf.math.divide_no_nan(recipe.encoder_learning_rate, tf.cast(rate, tf.float32))
        before = [(variable, tf.identity(variable)) for variable in backbone.trainable_weights]
        optimizer.apply(gradients, variables)
        for variable, old in before:
            variable.assign(old + ratio * (variable - old))
    else:
        optimizer.apply(gradients, variables)
