import pytest

from keras_caption.readers.conventions import split_within
from tests.data.sources import read_folder
from tests.readers.layouts import table


def splits_of(folder, photos, more=None, source="."):
    files = {"a.csv": table(("image", "caption"), *((name, "A dog") for name in photos))}
    return [each.split for each in read_folder(folder, photos, files | (more or {}), source)[0]]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("_annotations.train.jsonl", "train"),
        ("Flickr_8k.devImages.txt", "val"),
        ("test-dev2017", "test"),
        ("contest_entries.csv", None),
        ("train_val.csv", None),
    ],
)
def test_a_split_is_a_whole_word_of_a_name(name, split):
    assert split_within(name) == split


@pytest.mark.parametrize(
    ("photos", "splits"),
    [
        (["train/1.jpg", "test/2.jpg", "more/3.jpg"], ["train", "test", None]),
        (["my_train_set/1.jpg", "my_val_set/2.jpg"], ["train", "val"]),
        (["x_train_1.jpg", "x_test_1.jpg"], ["train", "test"]),
        (["train/1.jpg", "car/2.jpg"], [None, None]),
        (["test tube.jpg", "train station.jpg", "dog.jpg"], [None] * 3),
    ],
)
def test_the_photos_paths_count_where_they_divide_the_photos(tmp_path, photos, splits):
    assert splits_of(tmp_path, photos) == splits


@pytest.mark.parametrize("source", [".", "a.csv"])
@pytest.mark.parametrize(
    "lists",
    [
        {"test_images.txt": "2.jpg\n"},
        {"splits.csv": "image,split\n1.jpg,train\n2.jpg,test\n"},
        {"splits.json": {"1.jpg": "train", "2.jpg": "test"}},
        {"splits.json": {"train": [1], "test": [2]}},
    ],
    ids=range(4),
)
def test_another_file_may_give_the_splits(tmp_path, lists, source):
    assert splits_of(tmp_path, ["1.jpg", "2.jpg"], lists, source) == ["train", "test"]


def test_labels_for_some_training_photos_cost_no_other_photo(tmp_path):
    labels = {"train_labels.csv": "image,y\n1.jpg,3\n"}
    assert splits_of(tmp_path, ["1.jpg", "2.jpg"], labels) == ["train", None]
