import json
import random

import pytest

from keras_caption.errors import CaptionError
from keras_caption.metrics.training_record import TrainingRecord, data_folder_of, record_beside
from tests import support


def stored_and_read(record):
    return TrainingRecord.from_config(json.loads(json.dumps(record.get_config())))


def test_it_knows_what_every_run_added_and_nothing_else():
    photos = [random.Random(seed).randbytes(32) for seed in range(3000)]
    first = TrainingRecord().adding(["A man's T-shirt.", "IŞIK İZİ"], photos[:500])
    both = stored_and_read(first.adding(["一只 猫。"], photos[400:1000]))
    assert both.has_digests(photos).tolist() == [True] * 1000 + [False] * 2000
    assert both.has_captions(["a man 's t-shirt", "ışık izi", "一只猫"]).all()
    assert not both.has_captions(["a man's shirt", "一只", ""]).any()
    assert both.adding(["a man's t-shirt"], photos[:700]) == both


def test_many_captions_take_under_two_bytes_each_and_are_rarely_mistaken():
    record = TrainingRecord().adding(f"caption {number}" for number in range(100_000))
    assert len(json.dumps(record.get_config())) < 170_000
    assert record.has_captions(f"stranger {number}" for number in range(5000)).mean() < 0.012


def test_a_stored_record_keeps_its_meaning():
    a_dog = (
        "AIEAMAAAgAgAAAAAAAAAAAAAAAAIBICAAAAAAAAIAAAAAAEAAAAAAAgAAAAABAAQIAAABAAACAAAABAAAAAAAA=="
    )
    stored = {"version": 1, "captions": [{"probes": 19, "bits": a_dog}], "photos": []}
    found = TrainingRecord.from_config(stored).has_captions(["a dog", "a cat"])
    assert found.tolist() == [True, False]
    assert TrainingRecord.from_config(None) is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ([], "damaged"),
        ({"version": 1, "captions": [{"probes": 10**9, "bits": "AAAA"}], "photos": []}, "damaged"),
        ({"version": 1, "captions": [], "photos": [{"probes": 3, "bits": ""}]}, "damaged"),
    ],
)
def test_a_bad_record_is_refused(config, message):
    with pytest.raises(CaptionError, match=message):
        TrainingRecord.from_config(config)


def test_a_stored_record_is_found_beside_its_model():
    model = support.FIXTURES / "record-v1" / "model.keras"
    assert record_beside(model).has_captions(["un carré bleu", "a zebra"]).tolist() == [True, False]
    assert data_folder_of(model).name == "prepared"
    assert record_beside(model.with_name("other.keras")) is None
