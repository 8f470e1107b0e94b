import pytest

from keras_caption.data.writing import divide
from keras_caption.readers.schema import Example
from tests.data.sources import write_files


@pytest.fixture
def examples(tmp_path):
    write_files(tmp_path, "good.jpg", texts={"bad.jpg": ""})

    def make(count, prefix="", file="good.jpg", split=None):
        names = [f"{prefix}{number}.jpg" for number in range(count)]
        return [Example(n, n, ("a",), split, str(tmp_path / file), 1, (0, 0)) for n in names]

    return make


def test_shares_are_80_10_10_and_survive_more_photos(examples):
    few, many = divide(examples(300)), divide(examples(3000))
    assert [len(group) / 3000 for group in many.values()] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.02
    )
    assert all(set(few[name]) <= set(many[name]) for name in few)


@pytest.mark.parametrize("count", range(1, 9))
def test_tiny_sets_can_train_and_validate(examples, count):
    for prefix in range(40):
        given = examples(count, f"{prefix}-")
        splits = divide(given)
        assert sorted(e.name for group in splits.values() for e in group) == [e.name for e in given]
        assert 2 * len(splits["train"]) >= count
        assert splits["val"] or count < 4


def test_damaged_photos_do_not_count_as_a_split(examples):
    for prefix in range(40):
        good = examples(2, f"{prefix}-")
        splits = divide(good + examples(4, f"bad-{prefix}-", "bad.jpg"))
        assert set(good) & set(splits["train"])


def test_given_splits_are_kept(examples):
    given = examples(9, split="test")
    assert divide(given) == {"train": [], "val": [], "test": given}
