import random
from pathlib import Path

import numpy as np
import pytest

import keras_caption as kc
from keras_caption.metrics.pairing import pair
from keras_caption.text.caption import Caption

CAPTIONS = ["a dog runs on the grass", "a red bus", "two cats sleep on a bed"]
GROUPS = [
    ["a dog runs on grass", "a puppy"],
    ["a red bus in town"],
    ["cats sleep on a bed", "pets"],
]
IDS = [7, 3, 42]
ANNOTATIONS = [
    {"image_id": i, "caption": text} for i, group in zip(IDS, GROUPS, strict=True) for text in group
]
DOCUMENT = {"images": [{"id": i, "file_name": f"val/p{i}.jpg"} for i in IDS]}
DOCUMENT["annotations"] = ANNOTATIONS


def keyed(ids, values):
    return dict(zip(ids, values, strict=True))


@pytest.mark.parametrize(
    ("results", "references"),
    [
        (np.array(CAPTIONS), tuple(map(tuple, GROUPS))),
        (iter(CAPTIONS), [GROUPS[0], GROUPS[1][0], [*GROUPS[2], " "]]),
        ([[Caption(text, -1.0)] for text in CAPTIONS], GROUPS),
        (keyed(IDS, CAPTIONS), {9: ["unscored"], **keyed(map(str, IDS[::-1]), GROUPS[::-1])}),
        (keyed(np.array(IDS, float), ([text] for text in CAPTIONS)), ANNOTATIONS),
        ([{"image_id": i, "caption": c} for i, c in keyed(IDS, CAPTIONS).items()], DOCUMENT),
        (keyed(["val/p7.jpg", "p3.jpg", "p42"], CAPTIONS), DOCUMENT),
    ],
)
def test_every_form_pairs_alike(results, references):
    assert pair(results, references) == (CAPTIONS, GROUPS)


def test_the_order_of_records_changes_no_score():
    expected = kc.score(CAPTIONS, GROUPS, meteor=False)
    assert expected["cider"] > 1 and expected["meteor"] is None
    shuffle = random.Random(0).sample
    for _ in range(5):
        results = dict(shuffle(list(keyed(IDS, CAPTIONS).items()), 3))
        scores = kc.score(results, shuffle(ANNOTATIONS, 5), meteor=False)
        assert scores == pytest.approx(expected)


@pytest.mark.parametrize(
    ("results", "references", "message"),
    [
        (CAPTIONS[:2], GROUPS, "2 captions but references for 3"),
        (CAPTIONS, keyed(IDS, GROUPS), "references have image ids and the results have none"),
        (GROUPS, CAPTIONS, "2 captions for image 0.*results come first"),
        (ANNOTATIONS, DOCUMENT, "2 captions for image 7"),
        ({7: "a dog", 8: "a cat"}, DOCUMENT, "1 of the 2 results, such as image 8"),
        (["a dog"], [[""]], "no caption in the references"),
        (["a dog", None], GROUPS[:2], "results of image 1 hold None"),
        ([{"image_id": 7, "text": "a dog"}], DOCUMENT, "results of image 7 hold"),
        ([], [], "results are empty"),
        (CAPTIONS, Path("references.json"), "the paths of both"),
    ],
)
def test_mistakes_are_named(results, references, message):
    with pytest.raises(kc.CaptionError, match=message):
        kc.score(results, references, meteor=False)
