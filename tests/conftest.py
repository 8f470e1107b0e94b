import functools
import os
import shutil

import pytest

import keras_caption as kc
from tests import support

# Threads cost tiny models more than they give.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["KERAS_CAPTION_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def balls(tmp_path_factory):
    """Eight photos, and the one caption of each. The captions differ only by what is pictured."""
    return support.write_balls(tmp_path_factory.mktemp("balls"))


@pytest.fixture(scope="session")
def ball_data(balls, private_cache):
    return kc.prepare(next(iter(balls)).parent, split="train")


@pytest.fixture(scope="session")
def trained(ball_data):
    """Architecture to a model that has learned the balls. Shared, so tests must not change it."""

    @functools.cache
    def train(architecture):
        model = support.tiny_model(architecture, ball_data.vocabulary)
        model.compile(learning_rate=0.02)
        model.fit(ball_data.dataset("train", model, batch_size=8).repeat(150), verbose=0)
        return model

    return train


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
