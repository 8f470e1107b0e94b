"""`hf://user/name`, from the hub's own cache in offline mode."""

import shutil
import zipfile

import pytest
from huggingface_hub import constants

from keras_caption import CaptionError
from keras_caption.presets import model_path
from keras_caption.storage.hub import shared_model
from keras_caption.storage.model_file import read_config
from tests.support import FIXTURES

MODEL = FIXTURES / "models-v3/named.keras"


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    shared_model.cache_clear()
    repository, commit = tmp_path / "models--ann--dogs", "a" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (repository / "snapshots" / commit).mkdir(parents=True)
    return repository / "snapshots" / commit


def test_an_uploaded_file_is_found(snapshot):
    shutil.copy(MODEL, snapshot / "dogs.keras")
    assert model_path("hf://ann/dogs").read_bytes() == MODEL.read_bytes()


def test_keras_s_own_upload_is_found(snapshot):
    zipfile.ZipFile(MODEL).extractall(snapshot)
    assert read_config(model_path("hf://ann/dogs")) == read_config(MODEL)


def test_mistakes_are_explained(snapshot):
    for name in ("a.keras", "b.keras"):
        shutil.copy(MODEL, snapshot / name)
    with pytest.raises(CaptionError, match="has 2 .keras files"):
        model_path("hf://ann/dogs")
    for address in ("hf://ann/cats", "hf://a/b/c"):
        with pytest.raises(CaptionError, match="the form hf://user/name"):
            model_path(address)
