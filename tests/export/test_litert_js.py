import io

import pytest
import requests

import keras_caption as kc
from keras_caption.export import litert_js
from keras_caption.files import cache_folder


@pytest.fixture(scope="module")
def real_packages():
    litert_js.runtime_files()
    return {path.name: path.read_bytes() for path in cache_folder().glob("*/*.tgz")}


@pytest.fixture
def registry(real_packages, tmp_path, monkeypatch):
    """Packages by file name, served in place of the registry to an empty cache."""
    packages = dict(real_packages)

    def get(url, timeout):
        assert url.startswith("http://mirror.invalid/npm/@litertjs/")
        response, name = requests.Response(), url.rpartition("/")[2]
        response.status_code = 200 if name in packages else 404
        response.raw = io.BytesIO(packages.get(name, b""))
        return response

    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path))
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", "http://mirror.invalid/npm/")
    monkeypatch.setattr(requests, "get", get)
    return packages


def test_it_is_fetched_once_and_again_if_the_cache_is_damaged(registry, tmp_path):
    files = litert_js.runtime_files()
    del registry[f"core-{litert_js.VERSION}.tgz"]
    next(tmp_path.glob("*/wasm-utils*")).write_bytes(b"damaged")
    assert litert_js.runtime_files() == files


def test_other_content_is_discarded(registry, tmp_path):
    registry[f"core-{litert_js.VERSION}.tgz"] += b"\0"
    with pytest.raises(kc.CaptionError, match="another hash"):
        litert_js.runtime_files()
    assert not list(tmp_path.iterdir())


def test_a_failure_names_the_host_the_cause_and_the_cache(registry, tmp_path):
    registry.clear()
    with pytest.raises(kc.CaptionError, match=f"mirror.invalid .404.*{tmp_path}"):
        litert_js.runtime_files()
