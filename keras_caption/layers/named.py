"""Layers whose weights a file holds by name, where Keras would count them."""

from __future__ import annotations

from typing import Any

import keras

from keras_caption.storage import migrations


class NamedWeights(keras.Layer):
    """For layers without sublayers."""

    def save_own_variables(self, store: Any) -> None:
        for variable in self.weights:
            store[variable.name] = variable

    def load_own_variables(self, store: Any) -> None:
        stored = migrations.layer_weights(store, [each.name for each in self.weights])
        for variable in self.weights:
            variable.assign(stored[variable.name])
