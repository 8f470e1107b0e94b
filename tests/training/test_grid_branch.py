"""A model that reads summaries gains a grid where the captions say where things are."""

import itertools

import numpy as np
import pytest
from PIL import Image

import keras_caption as kc
from keras_caption.data import feature_cache
from keras_caption.training.grid_choice import gain_from_grid
from tests import support

SIDES = {"left": 0, "right": 16}


def pairs(caption, shades=range(4)):
    """The tiny encoder's summary is its cells' mean, so it is the same for both sides."""
    made = []
    for shade, (colour, rgb), (side, x) in itertools.product(
        shades, support.COLOURS.items(), SIDES.items()
    ):
        photo = Image.new("RGB", (32, 32), (10 * shade,) * 3)
        photo.paste(rgb, (x, 8, x + 16, 24))
        made.append((photo, caption.format(colour=colour, side=side)))
    return made


def fitted(model, data, repeats, rate):
    model.compile(learning_rate=rate)
    model.fit(data.dataset("train", model, batch_size=32).repeat(repeats), verbose=0)
    return model


@pytest.fixture(scope="module")
def colours():
    return kc.prepare(pairs("a {colour} box"), split="train")


@pytest.fixture(scope="module")
def places():
    return kc.prepare(pairs("a {colour} box on the {side}"), split="train")


@pytest.fixture(scope="module")
def start(colours):
    model = support.tiny_model("transformer", colours.vocabulary, grid_size=0)
    return fitted(model, colours, 60, 0.02)


def test_the_grid_counts_only_if_it_predicts_the_words():
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 5, 4))
    for cell, helps in ((0, False), (3, True)):
        scenes = [("left" if each > 0 else "right",) for each in features[:, cell, 0]]
        assert (gain_from_grid(features, scenes) > 0.03) == helps
    assert gain_from_grid(features, [("the same",)] * 200) == 0


def test_a_grid_is_gained_only_where_it_helps_or_is_asked_for(start, colours, places):
    def size(vocabulary, **options):
        return start.extended(vocabulary, **options).encoder.grid_size

    assert size(places.vocabulary) == 4
    assert size(colours.vocabulary) == size(places.vocabulary, grid_size=0) == 0
    assert size(colours.vocabulary, grid_size=2) == 2
    with pytest.raises(kc.CaptionError, match="learned from photos"):
        size(kc.Vocabulary.from_captions(["a box"]), grid_size=2)


def test_the_branch_changes_nothing_at_first_and_then_learns_the_sides(start, places, tmp_path):
    photos, captions = zip(*pairs("a {colour} box on the {side}", [4]), strict=True)
    model, plain = (start.extended(places.vocabulary, grid_size=size) for size in (None, 0))
    for new, old in zip(model.search(photos), plain.search(photos), strict=True):
        assert new[0].text == old[0].text and new[0].score == pytest.approx(old[0].score, abs=1e-5)
    assert model.rehearsal is None and plain.rehearsal
    fitted(model, places, 150, 0.004).save(tmp_path / "tuned.keras")
    tuned = kc.load(tmp_path / "tuned.keras")
    assert tuned.caption(photos) == list(captions)
    again = tuned.extended(places.vocabulary)  # It rehearses on summaries, which have no grid.
    again.compile()
    batches = places.dataset("train", again, batch_size=32)
    assert len(batches) > 1 and np.isfinite(again.fit(batches, verbose=0).history["loss"][0])


def test_summaries_are_taken_from_cached_grids(monkeypatch):
    data = kc.prepare(pairs("{colour}", [7]), split="train")
    grids = next(data.photos.features("train", kc.Encoder("tiny", grid_size=3), 8))
    monkeypatch.setattr(feature_cache, "encode_shard", pytest.fail)
    summaries = next(data.photos.features("train", kc.Encoder("tiny", grid_size=0), 8))
    np.testing.assert_array_equal(summaries, grids[:, :1])
