import functools
import gc
import itertools
import os

import filelock
import keras
import pytest
import tensorflow as tf

import keras_caption as kc
from tests import support
from tests.browsers import browser, downloaded, downloads_folder, tabs  # noqa: F401

# Threads cost tiny models more than they give.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# Tracing makes so many lasting objects that frequent collections only search them again.
gc.set_threshold(100_000)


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
def shared(tmp_path_factory):
    """(name, make) to the path that `make(path)` has written, once for all of this run's workers.

    Tests must not change it.
    """
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared"
    folder.mkdir(exist_ok=True)

    def path_of(name, make):
        path, done = folder / name, folder / f"{name}.done"
        with filelock.FileLock(folder / f"{name}.lock"):
            if not done.exists():
                make(path)
                done.touch()
        return path

    return path_of


@pytest.fixture(scope="session")
def trained_file(shared, ball_data, held_out):
    """Architecture to the file of a model that has learned the balls, with its optimiser.

    Only `mrnn` gives a confidence.
    """

    def train(architecture, path):
        model = support.tiny_model(architecture, ball_data.vocabulary)
        model.compile(learning_rate=0.02)
        batches = ball_data.dataset("train", model, batch_size=8)
        model.fit(batches.cache().repeat(150), verbose=0)
        if architecture == "mrnn":
            model.calibrate(held_out)
        model.save(path)

    return lambda name: shared(f"{name}.keras", functools.partial(train, name))


@pytest.fixture(scope="session")
def trained(trained_file):
    """Architecture to the model of `trained_file`. Shared, so tests must not change it."""
    return functools.cache(lambda architecture: keras.saving.load_model(trained_file(architecture)))
