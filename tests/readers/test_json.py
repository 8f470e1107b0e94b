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
    assert item.captions == ("A dog.", "a pup")


def test_coco_lists_images_and_captions_without_a_partner(tmp_path):
    images = [COCO["images"][0], {"id": 9, "file_name": "c.jpg"}]
    found = read(tmp_path, json.dumps(COCO | {"images": images}), "c.json")
    assert [item.source for item in found.skipped] == [
        "c.json, record 2",
        "c.jpg (c.json, image 9)",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", json.dumps(RECORDS[0]) + '\n\n{"file_name": ', "line 3, column"),
        ("a.json", "// exported\n{}", "line 1, column 1: this is not valid JSON"),
        ("a.json", "[" * 50_000, "too deep"),
        (
            "a.json",
            '[{"image": "a.jpg", "caption": ' + '{"x":' * 600 + "1" + "}" * 601 + "]",
            "deep",
        ),
        ("a.json", '{"x":' * 600 + '["a.jpg"]' + "}" * 600, "too deep"),
        ("a.json", "[" + "{}," * 200_000 + "{}]", "too many JSON values"),
        ("a.jsonl", "{}\n" * 200_000, "too many JSON values"),
        ("a.json", '{"images": [], "annotations": [{"bbox": []}]}', "no image column"),
        ("a.json", json.dumps(COCO).replace('"id": 8', '"id": 7'), "two images have the id 7"),
        ("a.json", '{"name": "x", "description": "y"}', "no image column"),
    ],
    ids=range(10),
)
def test_mistakes_are_explained(tmp_path, name, content, message):
    with pytest.raises(CaptionError, match=message):
        read(tmp_path, content, name)


def test_thirty_thousand_distinct_keys_are_read(tmp_path):
    records = [{"image": "a.jpg", "caption": f"Dog {n}", f"key{n}": 1} for n in range(30_000)]
    (item,) = read(tmp_path, json.dumps(records), "a.json").items
    assert len(item.captions) == 30_000


def test_a_repeated_key_keeps_every_caption(tmp_path):
    found = read(tmp_path, '{"a.jpg": "A dog", "b.jpg": "Cat", "a.jpg": ["A pup"]}', "a.json")
    assert captions_of(found) == {"a.jpg": ["A dog", "A pup"], "b.jpg": ["Cat"]}


def test_a_record_with_two_views_captions_both(tmp_path):
    record = {"report": "Both lungs are clear", "image_path": ["s/0.png", "s/1.png"]}
    found = read(tmp_path, json.dumps([record]), "a.json", record["image_path"])
    assert captions_of(found) == dict.fromkeys(record["image_path"], [record["report"]])


@pytest.mark.parametrize(
    "flag", [{"is_rejected": True}, {"is_precanned": 1}, {"status": "Rejected"}], ids=str
)
def test_rejected_captions_are_left_out_at_any_depth(tmp_path, flag):
    texts = [{"caption": "A dog", "is_rejected": False}, {"caption": "Spam", **flag}]
    images = [{"id": 1, "file_name": "a.jpg"}]
    for document in (
        {"images": images, "annotations": [text | {"image_id": 1} for text in texts]},
        [text | {"image": "a.jpg"} for text in texts],
        [{"image": "a.jpg", "annotations": texts}],
    ):
        assert captions_of(read(tmp_path, json.dumps(document), "a.json")) == {"a.jpg": ["A dog"]}


KEYS = ["images", "annotations", "id", "image_id", "caption", "file_name", "filename", "sentences"]
DOCUMENTS = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "", "a.jpg", "a dog"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(DOCUMENTS)
def test_any_json_gives_captions_or_a_message(tmp_path_factory, document):
    try:
        found = read(tmp_path_factory.mktemp("json"), json.dumps(document), "a.json")
    except CaptionError as error:
        assert "a.json" in str(error)
    else:
        assert all(item.name and all(item.captions) for item in found.items)
