import functools

import pytest

import keras_caption as kc
from keras_caption.export import saved_model
from tests.export.stand_in import stand_in


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    """(architecture, format) to an export's folder. Shared, so tests must not change it."""

    @functools.cache
    def export(architecture, format):
        folder = tmp_path_factory.mktemp(format) / "1"
        trained(architecture).export(folder, format)
        return folder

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
