"""One data set, written in many layouts, is read back the same."""

import random
from pathlib import Path

import pytest

from tests.data.sources import read_folder
from tests.readers.layouts import LAYOUTS, SPLITS, Photo

WORDS = [
    *("dog", "runs", "two", "red", "wet,", "café", "dog's", '"big"', "ball;", "#7", "a|b", "3.5"),
    *("train", "test", "photo", "caption", "[sic]", "{x}", "собака", "一只狗"),
]


def made_up_photos(seed):
    draw = random.Random(seed)

    def caption():
        return " ".join(["A", *draw.sample(WORDS, draw.randint(4, 8)), "outside"])

    numbers = draw.sample(range(1, 999), draw.randint(3, 9))
    return [
        Photo(number, SPLITS[index % 3], [caption() for _ in range(draw.randint(1, 3))])
        for index, number in enumerate(numbers)
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_photos_captions_and_splits(tmp_path, caplog, layout):
    for seed in range(3):
        photos = made_up_photos(f"{layout}{seed}")
        files = LAYOUTS[layout](photos)
        examples, skipped = read_folder(tmp_path / str(seed), [p.path for p in photos], files)
        found = {Path(each.path).name: (each.split, list(each.captions)) for each in examples}
        assert found == {photo.name: (photo.split, photo.captions) for photo in photos}
        assert not skipped and not caplog.records
