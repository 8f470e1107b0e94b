import pytest
import tensorflow as tf

import keras_caption as kc
from keras_caption.export import saved_model
from tests.export.stand_in import stand_in


def png_pixels(image_bytes, size, via=None):
    def pixels(contents):
        image = tf.io.decode_png(contents, 3)
        return tf.clip_by_value(
            tf.image.resize(image, [size, size], "bicubic", antialias=True), 0, 255
        )

    return tf.map_fn(pixels, image_bytes, fn_output_signature=tf.float32)


@pytest.fixture
def png_only(monkeypatch):
    """Reading every image format is most of a tiny SavedModel's time, and the same in all."""
    monkeypatch.setattr(saved_model, "square_pixels", png_pixels)


@pytest.fixture(scope="session")
def exported(trained, shared):
    """(architecture, format) to an export's folder. Shared, so tests must not change it."""

    def export(architecture, format):
        def write(root):
            trained(architecture).export(root / "1", format)

        return shared(f"{architecture}-{format}", write) / "1"

    return export


@pytest.fixture(scope="session")
def predict(exported):
    """The soft attention model's SavedModel, in a session."""
    with saved_model.served(exported("soft", "savedmodel")) as predict:
        yield predict


@pytest.fixture
def server(predict):
    with stand_in(predict) as running:
        yield running


@pytest.fixture
def client(server):
    return kc.ServingClient(server.url)
