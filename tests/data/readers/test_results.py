import json

import pytest

from keras_caption.cli.main import main
from keras_caption.data.readers.results import read_references, read_results
from keras_caption.errors import CaptionError

RESULTS = [{"image_id": 1, "caption": "a dog"}, {"image_id": "b.jpg", "caption": ""}]
DOG = "a brown dog runs on grass"
COCO = {
    "images": [{"id": 900, "file_name": "val/p0.jpg"}],
    "annotations": [{"image_id": 900, "caption": DOG}],
}


@pytest.fixture
def saved(tmp_path):
    def save(content, stem="a"):
        path = tmp_path / f"{stem}.{'csv' if isinstance(content, str) else 'json'}"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return save


def test_results_keep_ids_and_empty_captions(saved):
    assert read_results(saved(RESULTS)) == {"1": "a dog", "b.jpg": ""}


def test_references_leave_out_what_is_empty_or_rejected(saved):
    more = [{"caption": "A pup."}, {"caption": " "}, {"caption": "Spam", "is_rejected": True}]
    annotations = [*RESULTS, *(each | {"image_id": 1} for each in more)]
    for images in ([], [{"id": 1}]):
        references = read_references(saved({"images": images, "annotations": annotations}))
        assert references.of("1") == ["a dog", "A pup."] and not references.of("b.jpg")


def test_a_name_that_two_images_share_matches_neither(saved):
    references = read_references(saved({"x/1.jpg": ["A dog"], "y/1.jpg": ["A cat"]}))
    assert references.of("y/1.jpg") == ["A cat"] and not references.of("1.jpg")


@pytest.mark.parametrize(
    ("results", "references"),
    [
        ([{"image_id": "900", "caption": DOG}], COCO),
        ([{"image_id": "p0", "caption": DOG}], COCO),
        ({"0": [DOG]}, {"0": [DOG, "a pup"], "1": ["a cat"]}),
        (f"image,caption,confidence\n../p0.jpg,{DOG},0.5\n", f"photo;text\np0.jpg;{DOG}\n"),
        (
            [{"image_id": 7, "caption": DOG}],
            {
                "images": [
                    {"imgid": 0, "cocoid": 7, "filename": "a.jpg", "sentences": [{"raw": DOG}]}
                ]
            },
        ),
    ],
)
def test_score_pairs_any_forms(saved, capsys, results, references):
    files = map(str, [saved(results), saved(references, "b")])
    assert main(["score", *files, "--no-meteor", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bleu_4"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("reader", "document", "message"),
    [
        (read_results, RESULTS * 2, "record 3: this is a second caption for image 1"),
        (read_results, [*RESULTS, {"image_id": 2, "caption": None}], "3: a result must look like"),
        (read_results, COCO, "results come first"),
        (read_results, [], "is empty"),
        (read_references, {"annotations": [{"caption": "a"}]}, "names no image"),
    ],
)
def test_wrong_shapes_are_explained(saved, reader, document, message):
    with pytest.raises(CaptionError, match=message):
        reader(saved(document))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CaptionError, match="Cannot read .*absent.json"):
        read_results(tmp_path / "absent.json")
