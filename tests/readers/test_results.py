import json

import pytest

import keras_caption as kc
from keras_caption.cli.main import main
from keras_caption.errors import CaptionError
from keras_caption.readers.results import read_scored
from keras_caption.readers.schema import Options
from tests.data.sources import write_files
from tests.readers.layouts import table

RESULTS = [{"image_id": 1, "caption": "a dog"}, {"image_id": "b.jpg", "caption": ""}]
DOG = "a brown dog runs on grass"
TRUTH = [DOG, "two girls play in a park"]
WRITTEN = ["a cat sleeps on a bed", "a man rides a bike"]
TRUE_REFERENCES = {"1": TRUTH[:1], "2": TRUTH[1:]}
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


@pytest.fixture
def read(saved):
    def read(results, references=None, result_column=None, **options):
        second = None if references is None else saved(references, "b")
        return read_scored(saved(results), second, Options(**options), result_column)

    return read


def columns(**cells):
    return table(cells, *zip(*cells.values(), strict=True))


def test_results_may_be_empty_and_references_may_not(read):
    more = [{"caption": " "}, {"caption": "Spam", "is_rejected": True}, {"caption": "x" * 3000}]
    annotations = [{"image_id": "b.jpg", "caption": DOG}, *(m | {"image_id": 1} for m in more)]
    for images in ([], [{"id": 1}]):
        results, references = read(RESULTS, {"images": images, "annotations": annotations})
        assert results == {"1": "a dog", "b.jpg": ""}
        assert references == {"1": ["x" * 3000], "b.jpg": [DOG]}


def test_a_name_that_two_images_share_matches_neither(read):
    references = {"x/1.jpg": ["A dog"], "y/1.jpg": ["A cat"]}
    assert read({"y/1.jpg": "a"}, references)[1] == {"y/1.jpg": ["A cat"]}
    with pytest.raises(CaptionError, match="such as image 1.jpg, have no caption"):
        read({"1.jpg": "a"}, references)


@pytest.mark.parametrize(
    "written",
    [
        9,
        "9.0",
        "coco_val2014_000000000009.JPG",
        "C:\\me\\COCO_val2014_000000000009.jpg",
        "0009.jpg",
    ],
)
@pytest.mark.parametrize("known", [9, "val/COCO_val2014_000000000009.jpg"])
def test_an_image_is_matched_however_it_is_written(read, written, known):
    results, references = read([{"image": written, "caption": "a"}], {known: DOG, "8": "a cat"})
    assert list(references.values()) == [[DOG]] and list(results.values()) == ["a"]


def test_a_file_is_not_taken_for_the_id_of_another(read):
    with pytest.raises(CaptionError, match="no caption in the references"):
        read({"900.jpg": "a dog"}, COCO)


def test_any_fields_whose_values_meet_name_the_image(read):
    results = [{"n": 0, "question_id": 7, "prompt": "Caption this photo.", "text": "a wet dog"}]
    references = [{"id": 1, "uid": 7, "caption": DOG}, {"id": 2, "uid": 8, "caption": "a cat"}]
    assert read(results, references) == ({"7": "a wet dog"}, {"7": [DOG]})


def test_ids_and_names_that_disagree_are_asked_about(read):
    references = {
        "images": [{"id": 0, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}],
        "annotations": [{"image_id": 0, "caption": DOG}, {"image_id": 1, "caption": "a cat"}],
    }
    results = [{"image_id": 0, "file": "b.jpg", "caption": "a pet"}]
    with pytest.raises(CaptionError, match="--image-column"):
        read(results, references)
    assert read(results, references, image_column="file")[1] == {"1": ["a cat"]}


@pytest.mark.parametrize(
    ("person", "model"),
    [
        *(("caption", "generated_caption"), ("ground_truth", "prediction"), ("gt", "caption")),
        *(("caption", "model_caption"), ("reference", "hypothesis"), ("label", "output")),
        *(("captions", "pred"), ("text", "blip_caption"), ("human", "blip2"), ("target", "text")),
    ],
)
@pytest.mark.parametrize("written", [WRITTEN, WRITTEN[:1] * 2], ids=["varied", "constant"])
def test_the_models_column_is_scored(read, caplog, person, model, written):
    results = columns(image_id=[1, 2], **{person: TRUTH, model: written})
    expected = ({"1": written[0], "2": written[1]}, {"1": TRUTH[:1], "2": TRUTH[1:]})
    with caplog.at_level("INFO", "keras_caption"):
        assert read(results, TRUE_REFERENCES) == expected == read(results)
    assert f"results from {model!r}" in caplog.text and f"references from {person!r}" in caplog.text


@pytest.mark.parametrize(
    ("person", "model", "written"),
    [
        *(("caption", name, WRITTEN) for name in ("ours", "output", "caption_2", "caption_model")),
        ("output", "response", WRITTEN),
        ("caption", "vit_gpt2", WRITTEN[:1] * 2),
        ("caption", "prediction", ["", ""]),
        ("caption", "prediction", ["a", "the"]),
    ],
)
def test_where_names_do_not_tell_the_models_column_is_asked_for(read, person, model, written):
    results = columns(image_id=[1, 2], **{person: TRUTH, model: written})
    for references in (TRUE_REFERENCES, None):
        with pytest.raises(CaptionError, match=f"(?s)--result-column {person}.*-column {model}"):
            read(results, references)
        assert read(results, references, model) == (
            {"1": written[0], "2": written[1]},
            {"1": TRUTH[:1], "2": TRUTH[1:]},
        )


@pytest.mark.parametrize(
    "content",
    [
        [{"prediction": WRITTEN[0], "references": TRUTH}],
        {"7": {"caption": WRITTEN[0], "gts": TRUTH}},
        columns(file=["a.jpg"] * 2, caption=TRUTH, predicted=WRITTEN[:1] * 2),
        columns(ref1=TRUTH[:1], ref2=TRUTH[1:], hyp=WRITTEN[:1]),
        {"results": {"7": WRITTEN[0]}, "references": {"7": TRUTH}},
        {"predictions": WRITTEN[:1], "references": [TRUTH]},
    ],
    ids=range(6),
)
def test_one_file_may_hold_both(read, content):
    results, references = read(content)
    assert (list(results.values()), list(references.values())) == (WRITTEN[:1], [TRUTH])


def test_copies_of_the_references_are_not_scored_beside_other_sentences(read):
    with pytest.raises(CaptionError, match="(?s)--result-column caption.*column draft"):
        read(columns(image_id=[1, 2], caption=TRUTH, draft=WRITTEN), TRUE_REFERENCES)


def test_labels_are_not_taken_for_references(read):
    results = dict(zip("12", WRITTEN, strict=True))
    labelled = columns(image_id=[1, 2], caption=TRUTH, label=["brown dog", "two girls"])
    assert read(results, labelled)[1] == TRUE_REFERENCES
    with pytest.raises(CaptionError, match="(?s)--caption-column text.*column target"):
        read(results, columns(image_id=[1, 2], text=WRITTEN, target=TRUTH))


def test_references_may_be_a_folder(tmp_path, saved):
    folder = write_files(tmp_path / "photos", "a.jpg", texts={"a.txt": DOG})
    assert kc.score(saved({"a": DOG}), folder, meteor=False)["bleu_4"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("results", "warning"),
    [
        ([f"{text.upper()}." for text in TRUTH], "2 of the 2 results are copies"),
        (WRITTEN, ""),
    ],
)
def test_copies_are_warned_of(caplog, results, warning):
    kc.score(results, TRUTH, meteor=False)
    assert warning in caplog.text and len(caplog.records) == bool(warning)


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
    ("results", "references", "message"),
    [
        (RESULTS[:1] * 2, TRUE_REFERENCES, "record 2: this is a second caption for image 1"),
        (COCO, COCO, "results come first"),
        ([], COCO, "is empty"),
        (RESULTS, {"annotations": [{"caption": "a"}]}, "no image column.*--image-column"),
        (RESULTS, None, "second file"),
        (columns(image=["a.jpg"], caption=[DOG], by=["me"], kind=["dog"]), None, "second file"),
    ],
    ids=range(6),
)
def test_wrong_shapes_are_explained(read, results, references, message):
    with pytest.raises(CaptionError, match=message):
        read(results, references)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CaptionError, match="Cannot read .*absent.json"):
        kc.score(tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("predicted_class", ["golden retriever", "park bench"]),
        ("generated_at", ["4 Jan, 10:00 UTC", "4 Jan, 10:01 UTC"]),
    ],
)
def test_what_else_a_model_gave_is_not_scored(read, name, values):
    results = columns(image_id=[1, 2], caption=WRITTEN, **{name: values})
    assert list(read(results, TRUE_REFERENCES)[0].values()) == WRITTEN


@pytest.mark.parametrize(
    ("person", "other"),
    [("caption", "system"), ("caption", "with_prefix")],
)
def test_results_and_references_are_not_swapped(read, person, other):
    content = columns(image_id=[1, 2], **{person: TRUTH, other: WRITTEN})
    with pytest.raises(CaptionError, match="--result-column"):
        read(content)
    assert read(content, None, other)[1] == TRUE_REFERENCES


@pytest.mark.parametrize("key", ["id", "name", "sample_id"])
def test_rows_that_repeat_a_result_are_one_image(read, key):
    rows = {key: [1, 1, 2], "pred": [WRITTEN[0], *WRITTEN], "gt": [DOG, "a pup runs", TRUTH[1]]}
    assert read(columns(**rows))[1] == {"1": [DOG, "a pup runs"], "2": TRUTH[1:]}


@pytest.mark.parametrize(
    "results",
    [
        columns(image_id=[1], output=[[{"generated_text": WRITTEN[0]}]]),
        f"1\t{json.dumps([{'caption': WRITTEN[0], 'conf': 0.9}])}\n",
        {"ground_truth": {"1": DOG}, "predictions": {"1": WRITTEN[0]}},
    ],
    ids=["pipeline", "oscar", "sections"],
)
def test_a_result_is_taken_out_of_what_holds_it(saved, results):
    scores = kc.score(saved(results), saved({"1": WRITTEN[0]}, "b"), meteor=False)
    assert scores["bleu_4"] == pytest.approx(1)


def test_of_two_ids_the_one_that_the_results_name_is_used(read):
    images = [{"imgid": n, "cocoid": 1 - n, "caption": text} for n, text in enumerate(TRUTH)]
    assert list(read([{"imgid": 0, "caption": "a pet"}], images)[1].values()) == [[DOG]]


@pytest.mark.parametrize(
    ("field", "text", "warning"),
    [("prediction", DOG, "results come first"), ("gt", " | ".join(TRUTH), "its own row")],
)
def test_doubtful_references_are_warned_of(read, caplog, field, text, warning):
    read({"1": "a pet"}, columns(image_id=[1], **{field: [text]}))
    assert warning in caplog.text
