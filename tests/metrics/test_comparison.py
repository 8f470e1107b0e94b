import json
import random

import pytest

from keras_caption.metrics.formatting import format_scores
from keras_caption.metrics.scorecard import Scorecard, compare
from keras_caption.metrics.training_record import TrainingRecord

rng = random.Random(0)
SENTENCES = [[f"w{n}" for n in rng.sample(range(200), 8)] for _ in range(40)]
REFERENCES = [[" ".join(words)] for words in SENTENCES]


def scored(kept, tail="", images=40, **options):
    """Captions that have the first `kept(image)` words right."""
    captions = [
        " ".join(words[: kept(i)] + [f"x{n}" for n in range(kept(i), 8)]) + tail
        for i, words in enumerate(SENTENCES[:images])
    ]
    return Scorecard(captions, REFERENCES[:images], **options)


def test_a_steady_gain_is_clear_either_way_round():
    new, old = scored(lambda i: 3 + i % 5), scored(lambda i: 2 + i % 5)
    found, mirrored = compare(new, old, ("new", "old")), compare(old, new, ("old", "new"))
    cider = found["differences"]["cider"]
    assert cider["difference"] == new.scores()["cider"] - found["scores"]["cider"]
    assert 0 < cider["interval"][0] < cider["difference"] < cider["interval"][1]
    assert mirrored["differences"]["cider"]["interval"][0] == pytest.approx(-cider["interval"][1])
    assert found["verdict"].startswith("new is clearly better than old on 40 photos: CIDEr +")
    assert mirrored["verdict"].startswith("old is clearly worse than new")
    table = format_scores(json.loads(json.dumps({**new.scores(), "against": found})))
    row = next(line for line in table.splitlines() if line.startswith("CIDEr")).split()
    assert (row[3], row[-1]) == (f"{100 * cider['difference']:+.1f}", "clear")
    assert table.endswith(found["verdict"])


def test_gains_and_losses_that_cancel_are_not_clear():
    found = compare(scored(lambda i: 3 + i % 2), scored(lambda i: 4 - i % 2), ("new", "old"))
    assert "no clear difference" in found["verdict"]
    assert not any(each["clear"] for each in found["differences"].values())


def test_a_spoiled_model_is_not_called_better():
    record = TrainingRecord().adding(scored(lambda i: 7, " giraffe giraffe").captions)
    new = scored(lambda i: 7, " giraffe giraffe", trained_on=record)
    verdict = compare(new, scored(lambda i: 2), ("new", "old"), trained_on=3)["verdict"]
    assert "better" not in verdict
    for part in ("scores clearly higher", "doubles a word (100% against 0%)", "copies", "on 3 of"):
        assert part in verdict


def test_few_photos_decide_nothing():
    found = compare(scored(lambda i: 8, images=5), scored(lambda i: 1, images=5), ("a", "b"))
    assert "too few" in found["verdict"]
    assert found["differences"]["cider"]["interval"] is None
    assert not found["differences"]["cider"]["clear"]


def test_copying_is_no_fault_where_the_references_are_training_captions_too():
    record = TrainingRecord().adding(each[0] for each in REFERENCES)
    old = scored(lambda i: 2, trained_on=TrainingRecord())
    verdict = compare(scored(lambda i: 8, trained_on=record), old, ("new", "old"))["verdict"]
    assert "clearly better" in verdict and "copies" not in verdict
