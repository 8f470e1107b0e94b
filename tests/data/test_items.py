"""Preparing Python values in place of files."""

import io
import random
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_caption as kc
from keras_caption.data.records import read_images
from keras_caption.images.photos import open_photo
from keras_caption.storage.manifest import read_entries, read_manifest
from tests.data.sources import photo_bytes, table_source, write_files


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "cache"))
    yield
    assert not [path for path in tmp_path.glob("cache/*") if path.is_file()]


def pairs(count, start=0):
    return [(photo_bytes(str(n)), f"photo {n}") for n in range(start, start + count)]


def pixels_by_caption(data):
    shards = read_manifest(data.folder).splits["train"].shards
    images = [image for shard in shards for image in read_images(data.folder / shard.file)]
    entries = read_entries(data.folder, "train")
    return {e.captions: np.asarray(open_photo(i)) for e, i in zip(entries, images, strict=True)}


def test_every_kind_of_photo_keeps_its_pixels_and_captions(tmp_path):
    def as_path(data):
        (tmp_path / "reused.jpg").write_bytes(data)
        return tmp_path / "reused.jpg"

    def as_floats(data):
        return np.asarray(open_photo(data), np.float32)

    kinds = (bytes, io.BytesIO, as_path, as_path, open_photo, as_floats, tf.constant)
    given = pairs(len(kinds))
    items = (
        (kind(photo), [text, " é\n"]) for kind, (photo, text) in zip(kinds, given, strict=True)
    )
    found = pixels_by_caption(kc.prepare(items, split="train"))
    assert len(found) == len(kinds)
    for photo, text in given:
        np.testing.assert_array_equal(found[text, "é"], open_photo(photo))


def test_a_tf_data_set_is_an_iterable():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 6, 5, 3)).astype(np.float32)
    items = tf.data.Dataset.from_tensor_slices((pixels, [["a", "b"], ["c", "é"]], ["train"] * 2))
    np.testing.assert_array_equal(pixels_by_caption(kc.prepare(items))["c", "é"], pixels[1])


def test_splits_are_named_in_three_ways(caplog):
    train, val = pairs(3), pairs(2, start=3)
    triples = [(*pair, "train") for pair in train] + [(*pair, "validation") for pair in val]
    for source in (triples, {"train": iter(train), "dev": iter(val)}):
        data = kc.prepare(source)
        assert data.splits == {"train": 3, "val": 2}
        assert sorted(data.captions("val")) == ["photo 3", "photo 4"]
    assert kc.prepare(triples, split="test").splits == {"test": 5}
    assert not caplog.records
    assert kc.prepare({"train": train, "test": train[:1]}).splits == {"train": 3, "test": 1}
    assert "1 of the photos are in more than one split" in caplog.text


def test_a_photo_keeps_its_split_in_any_order_and_its_captions_together():
    def held_out(seed):
        items = [(photo, f"{text} {n}") for photo, text in pairs(40) for n in "ab"]
        random.Random(seed).shuffle(items)
        data = kc.prepare(items)
        assert sum(data.splits.values()) == 40
        return sorted(data.captions("test"))

    assert held_out(0) == held_out(1) != []


def test_paths_give_the_same_data_as_their_folder(tmp_path):
    folder = table_source(tmp_path / "photos", 12)
    items = [(path.name, f"photo {path.stem}") for path in folder.glob("*.jpg")]
    listed, read = kc.prepare(items, images=folder), kc.prepare(folder)
    assert read_manifest(listed.folder).identity == read_manifest(read.folder).identity


def test_namesakes_stay_apart(tmp_path):
    write_files(tmp_path, "a/1.jpg", "b/1.jpg")
    data = kc.prepare([(tmp_path / name / "1.jpg", name) for name in "ab"], split="train")
    assert len({entry.image_id for entry in read_entries(data.folder, "train")}) == 2


def test_the_cache_follows_the_content():
    first = kc.prepare(pairs(3)).folder
    assert kc.prepare(pairs(3)).folder == first != kc.prepare(pairs(3, start=1)).folder


def test_a_script_runs_again_over_its_own_output_only(tmp_path):
    kc.prepare(pairs(4), tmp_path / "out")
    kc.prepare([(photo, "a new caption") for photo, _ in pairs(4)], tmp_path / "out")
    with pytest.raises(kc.CaptionError, match="another source"):
        kc.prepare(pairs(2, start=9), tmp_path / "out")
    data = kc.prepare(pairs(2, start=9), tmp_path / "out", split="val", overwrite=True)
    assert data.splits == {"val": 2}


def test_memory_holds_a_shard_and_not_the_whole_generator(monkeypatch):
    monkeypatch.setattr("keras_caption.data.shards.MAX_SHARD_IMAGES", 4)
    kc.prepare(pairs(1))  # Imports are not to be counted.
    tracemalloc.start()
    try:
        items = ((photo_bytes(str(n)) + bytes(10**6), "a photo") for n in range(40))
        assert kc.prepare(items, split="train").splits == {"train": 40}
        assert tracemalloc.get_traced_memory()[1] < 15 * 10**6
    finally:
        tracemalloc.stop()


def test_an_unusable_photo_costs_only_itself_and_is_named_by_position(tmp_path, caplog):
    bad = [(b"junk", "a"), ("absent.jpg", "b"), (Image.new("L", (2, 2)), [" "])]
    assert kc.prepare(pairs(2) + bad, tmp_path / "out", split="train").splits == {"train": 2}
    for line in ("item 2: The file is empty", "item 3 (absent.jpg): The photo does", "item 4: The"):
        assert line in caplog.text


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("a.jpg", r"Expected \(photo, captions\).*got str"),
        ((b"", "a", "train", 1), "got 4 values"),
        ((None, "a"), "A photo is .*got NoneType"),
        ((np.zeros(3), "a"), r"shape.*\[3\]"),
        ((b"", ["a", 7]), "A caption must be text; got int"),
        ((b"", "a dog", "a puppy"), "'a puppy' is not train, val or test"),
        ((b"", "a", "test"), "in one place only"),
    ],
)
def test_a_mistaken_item_is_named_by_position(item, message):
    with pytest.raises(kc.CaptionError, match=f"item 2 of 'val'.*{message}"):
        kc.prepare({"val": [*pairs(2), item]})


@pytest.mark.parametrize(
    ("source", "message"),
    [(7, "got int"), ([], "only once"), ({"a.jpg": "a"}, "items()"), ({"val": "val/"}, "got str")],
)
def test_a_mistaken_source_is_explained(source, message):
    with pytest.raises(kc.CaptionError, match=message):
        kc.prepare(source)
