import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_caption.errors import CaptionError
from tests.data.sources import captions_of, read

RECORDS = [
    {"file_name": "a.jpg", "text": ["A dog", "A pup"]},
    {"text": "Cat", "file_name": "b.jpg"},
]
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
    "annotations": [
        {"image_id": 7, "caption": "A dog\n"},
        {"image_id": 8.0, "caption": "Cat"},
        {"image_id": 7, "caption": "A pup"},
    ],
}


@pytest.mark.parametrize(
    "content",
    [
        "\n\n".join(map(json.dumps, RECORDS)),
        json.dumps(RECORDS, indent=2),
        json.dumps({"a.jpg": ["A dog", "A pup"], "b.jpg": "Cat"}),
        json.dumps(COCO),
    ],
)
def test_every_form_gives_the_same_captions_quietly(tmp_path, content, capsys):
    found = read(tmp_path, content, "a.json")
    assert captions_of(found) == {"a.jpg": ["A dog", "A pup"], "b.jpg": ["Cat"]}
    assert not capsys.readouterr().out


def test_karpathy_trains_on_restval_and_keeps_coco_ids(tmp_path):
    sentences = [{"raw": "A dog.", "tokens": ["a", "dog"]}, {"tokens": ["a", "pup"]}]
    image = {"filepath": "val2014", "filename": "a.jpg", "split": "restval", "cocoid": 7}
    (item,) = read(tmp_path, json.dumps({"images": [image | {"sentences": sentences}]})).items
    assert (item.name, item.split, item.image_id) == ("val2014/a.jpg", "train", 7)
    assert item.captions == ["A dog.", "a pup"]


def test_coco_lists_images_and_captions_without_a_partner(tmp_path):
    found = read(
        tmp_path, json.dumps(COCO | {"images": [{"id": 9, "file_name": "c.jpg"}]}), "c.json"
    )
    assert [item.source for item in found.skipped] == [
        "c.jpg (c.json, image 9)",
        "c.json, image 7",
        "c.json, image 8",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", json.dumps(RECORDS[0]) + '\n\n{"file_name": ', "line 3, column"),
        ("a.json", "// exported\n{}", "line 1, column 1: this is not valid JSON"),
        ("a.json", "[" * 100_000, "too deep"),
        ("a.json", '{"images": [], "annotations": [{"bbox": []}]}', "not COCO captions"),
        ("a.json", json.dumps(COCO).replace('"id": 8', '"id": 7'), "two images have the id 7"),
        ("a.json", '{"name": "x", "description": "y"}', "neither COCO nor Karpathy"),
    ],
    ids=range(6),
)
def test_mistakes_are_explained(tmp_path, name, content, message):
    with pytest.raises(CaptionError, match=message):
        read(tmp_path, content, name)


KEYS = ["images", "annotations", "id", "image_id", "caption", "file_name", "filename", "sentences"]
DOCUMENTS = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "", "a.jpg", "a dog"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(DOCUMENTS)
def test_any_json_gives_captions_or_a_message(tmp_path_factory, document):
    try:
        found = read(tmp_path_factory.getbasetemp(), json.dumps(document), "a.json")
    except CaptionError as error:
        assert "a.json" in str(error)
    else:
        assert all(item.name and all(item.captions) for item in found.items)
