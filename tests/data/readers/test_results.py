import json

import pytest

from keras_caption.data.readers.results import read_references, read_results
from keras_caption.errors import CaptionError

RESULTS = [{"image_id": 1, "caption": "a dog"}, {"image_id": "b.jpg", "caption": ""}]


@pytest.fixture
def saved(tmp_path):
    def save(document):
        (tmp_path / "a.json").write_text(json.dumps(document))
        return tmp_path / "a.json"

    return save


def test_results_keep_ids_and_empty_captions(saved):
    assert read_results(saved(RESULTS)) == {1: "a dog", "b.jpg": ""}


def test_references_need_no_images(saved):
    annotations = [*RESULTS, {"image_id": 1, "caption": "A pup."}]
    assert read_references(saved({"annotations": annotations})) == {1: ["a dog", "A pup."]}


@pytest.mark.parametrize(
    ("reader", "document", "message"),
    [
        (read_results, RESULTS * 2, "result 3 is a second caption for image 1"),
        (read_results, [{"image_id": 1, "caption": ["a"]}], "result 1 must look like"),
        (read_results, {"annotations": RESULTS}, "results come first"),
        (read_results, [], "not COCO results"),
        (read_references, RESULTS, "not COCO captions"),
        (read_references, {"annotations": [{"caption": "a"}]}, 'annotation 1 needs an "image_id"'),
    ],
)
def test_wrong_shapes_are_explained(saved, reader, document, message):
    with pytest.raises(CaptionError, match=message):
        reader(saved(document))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CaptionError, match="Cannot read .*absent.json"):
        read_results(tmp_path / "absent.json")
