import pytest

import keras_caption as kc
from keras_caption.export import litert_js
from keras_caption.storage import fetching
from keras_caption.storage.files import cache_folder


@pytest.fixture(scope="module")
def real_packages():
    litert_js.runtime_files()
    return {path.name: path.read_bytes() for path in cache_folder("litert-js").glob("*.tgz")}


@pytest.fixture
def registry(real_packages, tmp_path, monkeypatch):
    """Packages by file name, served in place of the registry to an empty cache."""
    packages = dict(real_packages)

    def download(url):
        assert url.startswith("http://mirror.invalid/npm/@litertjs/")
        if (name := url.rpartition("/")[2]) not in packages:
            raise fetching.DownloadError("404 Not Found")
        return packages[name]

    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path))
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", "http://mirror.invalid/npm/")
    monkeypatch.setattr(fetching, "download", download)
    return packages


def test_it_is_fetched_once_and_again_if_the_cache_is_damaged(registry, tmp_path, caplog):
    files = litert_js.runtime_files()
    del registry[f"core-{litert_js.VERSION}.tgz"]
    next(tmp_path.glob("*/wasm-utils*")).write_bytes(b"damaged")
    assert litert_js.runtime_files() == files
    assert "is damaged" in caplog.text


def test_a_cache_that_cannot_be_written_does_not_stop_the_export(registry, tmp_path, caplog):
    (tmp_path / "litert-js").touch()
    assert tuple(litert_js.runtime_files()) == litert_js.FILES
    assert "could not be kept" in caplog.text


def test_other_content_is_discarded(registry, tmp_path):
    registry[f"core-{litert_js.VERSION}.tgz"] += b"\0"
    with pytest.raises(kc.CaptionError, match="another hash"):
        litert_js.runtime_files()
    assert not list(cache_folder("litert-js").iterdir())


def test_a_failure_names_the_host_the_cause_and_the_cache(registry, tmp_path):
    registry.clear()
    with pytest.raises(kc.CaptionError, match=f"mirror.invalid .404.*{tmp_path}"):
        litert_js.runtime_files()
