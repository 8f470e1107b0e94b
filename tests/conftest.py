import functools
import itertools
import os
import shutil

import keras
import pytest
import tensorflow as tf

import keras_caption as kc
from tests import support

# Threads cost tiny models more than they give.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def quick_graphs():
    """Nor does rewriting their graphs pay. The tests that start a process still run with it."""
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    tf.debugging.disable_traceback_filtering()
    keras.config.disable_traceback_filtering()


@pytest.fixture
def graph_rewrites():
    """As users have them. They change the rounding, and treat bfloat16 in a way of their own."""
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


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
def held_out(private_cache):
    """A `val` split of 104 other balls. No model can caption the purple ones rightly."""
    colours = {**support.COLOURS, "purple": (130, 40, 130)}
    scenes = itertools.product(range(11), colours, support.GROUNDS)
    pairs = [
        (
            support.draw_ball(colours[colour], support.GROUNDS[ground], size=(50 + n, 40)),
            f"a {colour} ball on {ground}" if colour in support.COLOURS else "one purple thing",
        )
        for n, colour, ground in itertools.islice(scenes, 104)
    ]
    return kc.prepare(pairs, split="val")


@pytest.fixture(scope="session")
def trained(ball_data, held_out):
    """Architecture to a model that has learned the balls. Shared, so tests must not change it.

    Only `mrnn` gives a confidence.
    """

    @functools.cache
    def train(architecture):
        model = support.tiny_model(architecture, ball_data.vocabulary)
        model.compile(learning_rate=0.02)
        model.fit(ball_data.dataset("train", model, batch_size=8).repeat(150), verbose=0)
        if architecture == "mrnn":
            model.calibrate(held_out)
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
