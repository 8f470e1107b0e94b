import json
import shutil
from collections import Counter

import pytest

from keras_caption.errors import CaptionError
from keras_caption.readers.examples import read_source
from keras_caption.readers.schema import Options
from tests.data.sources import SHARED, captions_of, needs_shared, write_files


def table(*names):
    return "image,caption\n" + "".join(f"{name},A dog\n" for name in names)


def coco(name):
    annotations = [{"image_id": 1, "caption": "A dog"}]
    return json.dumps({"images": [{"id": 1, "file_name": name}], "annotations": annotations})


def found_in(folder, source=".", **options):
    """Each example's file and split, and the sources of what was skipped."""
    examples, skipped = read_source(folder / source, Options(**options))
    assert len({example.name for example in examples}) == len(examples)
    files = {example.path.removeprefix(f"{folder}/"): example.split for example in examples}
    return files, [item.source for item in skipped]


def test_the_official_flickr8k_download(tmp_path, caplog):
    tokens = "".join(f"{name}.jpg#0\tA dog\n" for name in "abcde")
    texts = {
        "Flickr8k.token.txt": tokens,
        "Flickr8k.lemma.token.txt": tokens,
        "ExpertAnnotations.txt": "a.jpg\tb.jpg#2\t1\t1\t1\n",
        "readme.txt": "Please cite us.",
        "Flickr_8k.trainImages.txt": "a.jpg\n",
        "Flickr_8k.devImages.txt": "b.jpg\n",
        "Flickr_8k.testImages.txt": "c.jpg\n",
    }
    write_files(tmp_path / "Flickr8k_text", texts=texts)
    write_files(tmp_path / "Photos", "a.jpg", "b.jpg", "c.jpg", "d.jpg")
    splits = {"Photos/a.jpg": "train", "Photos/b.jpg": "val", "Photos/c.jpg": "test"}
    for source in (".", "Flickr8k_text/Flickr8k.token.txt"):
        assert found_in(tmp_path, source) == (splits, ["e.jpg", "d.jpg"])
    assert found_in(tmp_path, split="val")[1] == ["e.jpg"] and not caplog.records


def test_coco_folders_with_the_same_names_and_ids(tmp_path):
    texts = {f"captions_{split}2017.json": coco("1.jpg") for split in ("train", "val")}
    write_files(tmp_path / "annotations", texts=texts | {"instances_val2017.json": "{cut off"})
    write_files(tmp_path, "train2017/1.jpg", "val2017/1.jpg")
    assert found_in(tmp_path) == ({"train2017/1.jpg": "train", "val2017/1.jpg": "val"}, [])
    assert found_in(tmp_path, "annotations/captions_val2017.json")[0] == {"val2017/1.jpg": "val"}


def test_ids_that_repeat_in_a_split_become_names(tmp_path):
    write_files(
        tmp_path, "a.jpg", "b.jpg", texts={"1.json": coco("a.jpg"), "2.json": coco("b.jpg")}
    )
    assert [e.image_id for e in read_source(tmp_path, Options())[0]] == ["a.jpg", "b.jpg"]


def test_hugging_face_folders_keep_their_own_images(tmp_path):
    write_files(tmp_path / "train", "1.jpg", texts={"metadata.csv": table("1.jpg", "2.jpg")})
    metadata = '{"file_name": "1.jpg", "text": "A cat"}'
    write_files(tmp_path / "validation", "1.jpg", "2.jpg", texts={"metadata.jsonl": metadata})
    assert found_in(tmp_path) == ({"train/1.jpg": "train", "validation/1.jpg": "val"}, ["2.jpg"])


def test_text_files_beside_images(tmp_path):
    texts = {"a.txt": "A dog\r\n\r\nA pup", "s/b.PNG.txt": "A cat", "d.txt": "Gone", "a.json": "{"}
    write_files(tmp_path, "a.jpg", "s/b.PNG", "c.jpg", texts=texts)
    examples, skipped = read_source(tmp_path, Options())
    assert captions_of(examples) == {"a.jpg": ["A dog", "A pup"], "s/b.PNG": ["A cat"]}
    assert [item.source for item in skipped] == ["c.jpg", "d.txt"]


def test_boxes_in_files_of_the_photos_names_are_no_captions(tmp_path):
    texts = {"a.txt": "A dog", "labels/a.txt": "0 0.5 0.5 0.1 0.1"}
    write_files(tmp_path, "a.jpg", texts=texts)
    assert captions_of(read_source(tmp_path, Options())[0]) == {"a.jpg": ["A dog"]}


def test_descriptions_come_before_answers(tmp_path):
    asked = [{"image_id": 1, "question": "Where is it?", "answer": "On the paper."}]
    texts = {
        "answers.json": json.dumps([{"id": 1, "qas": asked}]),
        "regions.json": json.dumps([{"id": 1, "regions": [{"image_id": 1, "phrase": "red box"}]}]),
    }
    write_files(tmp_path, "1.jpg", texts=texts)
    assert captions_of(read_source(tmp_path, Options())[0]) == {"1": ["red box"]}


def test_json_lines_may_have_their_longer_suffix(tmp_path):
    write_files(tmp_path, "a.jpg", texts={"x.jsonlines": '{"file": "a.jpg", "text": "A dog"}'})
    assert found_in(tmp_path) == ({"a.jpg": None}, [])


def test_text_files_in_a_folder_of_their_own(tmp_path):
    write_files(tmp_path, "photos/a.jpg", texts={"words/a.txt": "A dog"})
    assert found_in(tmp_path, "words", images=tmp_path / "photos") == ({"photos/a.jpg": None}, [])


@pytest.mark.parametrize(
    "written",
    [
        *("Café.JPG", "café.jpg", "café", "photos\\Café.JPG", "C:\\Users\\me\\Café.JPG"),
        *("/data/upload/1/0a1b2c3d-Café.JPG", "/data/local-files/?d=photos/Caf%C3%A9.JPG"),
        "https://example.com/Caf%C3%A9.JPG?width=640",
    ],
)
def test_a_name_is_found_however_it_is_written(tmp_path, written):
    write_files(tmp_path, "photos/Cafe\u0301.JPG", texts={"a.csv": table(written)})
    assert found_in(tmp_path) == ({"photos/Cafe\u0301.JPG": None}, [])


def test_two_spellings_of_one_file_merge(tmp_path):
    write_files(tmp_path, "p/a.jpg", texts={"a.csv": table("a.jpg", "p/a.jpg")})
    assert captions_of(read_source(tmp_path, Options())[0]) == {"a.jpg": ["A dog", "A dog"]}


def test_a_namesake_never_stands_in_for_a_missing_photo(tmp_path):
    rows = table("cats/1.jpg", "dogs/1.jpg", "birds/1.jpg", "cats/2.jpg")
    write_files(tmp_path, "dogs/1.jpg", "dogs/2.jpg", "cats/3.jpg", texts={"a.csv": rows})
    assert found_in(tmp_path) == ({"dogs/1.jpg": None}, ["cats/1.jpg", "birds/1.jpg", "cats/2.jpg"])


def test_a_missing_folder_is_not_replaced_by_another(tmp_path):
    rows = table("2023/1.jpg", "2024/2.jpg")
    write_files(tmp_path, "2024/1.jpg", "2024/2.jpg", texts={"a.csv": rows})
    assert found_in(tmp_path) == ({"2024/2.jpg": None}, ["2023/1.jpg"])


def test_an_ambiguous_name_is_listed_unless_the_files_are_equal(tmp_path):
    write_files(tmp_path, "x/1.jpg", "y/1.jpg", texts={"a.csv": table("1.jpg")})
    assert "both x/1.jpg and y/1.jpg" in read_source(tmp_path, Options())[1][0].reason
    shutil.copy(tmp_path / "x/1.jpg", tmp_path / "y/1.jpg")
    assert found_in(tmp_path) == ({"x/1.jpg": None}, [])


def test_a_training_photo_is_never_tested_on(tmp_path):
    write_files(tmp_path, "a.jpg", texts={"train.csv": table("a.jpg"), "test.csv": table("a.jpg")})
    assert found_in(tmp_path) == ({"a.jpg": "train"}, ["a.jpg"])


def test_two_files_about_one_photo_ask_for_a_choice(tmp_path):
    write_files(tmp_path, "a.jpg", texts={"new.csv": table("a.jpg"), "old.csv": "a.jpg,A pup"})
    with pytest.raises(CaptionError, match="(?s)--files new.csv.*--files old.csv"):
        found_in(tmp_path)


RESULTS = json.dumps([{"image_id": "a.jpg", "caption": "a model wrote this"}])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("results.json", RESULTS),
        ("run7.json", RESULTS),
        ("out.csv", "image,caption,confidence\na.jpg,a model wrote this,0.5\n"),
        ("labels.csv", "image,label\na.jpg,dog\n"),
        ("review.csv", "image,notes\na.jpg,take this one again\n"),
        ("exif.csv", "image,lens\na.jpg,Canon EF wide lens\n"),
        ("gear.csv", "image,body,lens\na.jpg,Canon EOS Rebel,Canon EF wide lens\n"),
    ],
)
@pytest.mark.parametrize("own", [{"a.txt": "A dog"}, {"mine.csv": table("a.jpg")}], ids=list)
def test_other_text_about_a_photo_never_replaces_its_captions(tmp_path, caplog, own, name, content):
    write_files(tmp_path, "a.jpg", texts=own | {name: content})
    assert captions_of(read_source(tmp_path, Options())[0]) == {"a.jpg": ["A dog"]}
    assert name in caplog.text


def test_results_are_captions_only_when_they_are_asked_for(tmp_path):
    write_files(tmp_path, "a.jpg", texts={"results.json": RESULTS})
    with pytest.raises(CaptionError, match="results.json holds a model's captions"):
        found_in(tmp_path)
    assert found_in(tmp_path, "results.json") == ({"a.jpg": None}, [])


def test_a_small_table_does_not_silence_many_text_files(tmp_path):
    texts = {f"{name}.txt": "A cat" for name in "abcd"} | {"x.csv": table("a.jpg")}
    write_files(tmp_path, *(f"{name}.jpg" for name in "abcd"), texts=texts)
    with pytest.raises(CaptionError, match="(?s)--files x.csv.*--caption-column .txt"):
        found_in(tmp_path)
    assert len(found_in(tmp_path, caption_column=".txt")[0]) == 4


def test_labels_do_not_stand_in_for_an_unclear_table(tmp_path):
    texts = {
        "a.csv": "image,de,en\na.jpg,Ein nasser Hund,A wet dog\n",
        "b.csv": "image,y\na.jpg,dog",
    }
    with pytest.raises(CaptionError, match="(?s)--caption-column de.*--caption-column en"):
        found_in(write_files(tmp_path, "a.jpg", texts=texts))


def test_a_first_row_of_short_words_is_no_header(tmp_path):
    write_files(tmp_path, "rex.jpg", "tom.jpg", texts={"a.csv": "rex,A dog\ntom,A cat\n"})
    assert list(found_in(tmp_path)[0]) == ["rex.jpg", "tom.jpg"]


def test_a_file_about_license_plates_is_read(tmp_path):
    texts = {"cars.csv": table("a.jpg"), "license_plates.csv": table("b.jpg")}
    assert len(found_in(write_files(tmp_path, "a.jpg", "b.jpg", texts=texts))[0]) == 2


def test_what_was_understood_is_logged_and_its_files_are_given(tmp_path, caplog):
    texts = {"a.csv": "Photo,Text\na.jpg,A dog\nb.jpg,A cat\n", "test.txt": "b.jpg\n"}
    write_files(tmp_path, "a.jpg", "b.jpg", texts=texts | {"results.json": RESULTS})
    used = []
    with caplog.at_level("INFO", "keras_caption"):
        read_source(tmp_path, Options(), used)
    assert "a.csv: photos from 'Photo', captions from 'Text'" in caplog.text
    assert "'A dog'" in caplog.text and "1 test from test.txt" in caplog.text
    assert [path.name for path in used] == ["a.csv", "test.txt"]


def test_an_unrecognised_file_is_mentioned(tmp_path, caplog):
    write_files(tmp_path, "a.jpg", texts={"sizes.csv": "width,height\n1,2\n"})
    with pytest.raises(CaptionError, match="(?s)Found no captions.*sizes.csv"):
        found_in(tmp_path)
    write_files(tmp_path, texts={"a.csv": table("a.jpg")})
    assert found_in(tmp_path) == ({"a.jpg": None}, []) and "sizes.csv" in caplog.text


@needs_shared
@pytest.mark.parametrize(
    ("source", "splits", "skipped"),
    [
        ("flickr8k", {"train": 6000, "val": 1000, "test": 1000}, 92),
        ("coco", {"train": 50, "val": 50}, 0),
        ("formats/kaggle_captions.txt", {None: 8000}, 91),
        ("formats/karpathy_flickr8k_subset.json", {"train": 1364, "val": 225, "test": 218}, 0),
        ("formats/edited_token.txt", {None: 20}, 0),
    ],
)
def test_real_annotations(source, splits, skipped):
    images = SHARED / "flickr8k/Flicker8k_Dataset" if source.startswith("formats") else None
    examples, left_out = read_source(SHARED / source, Options(images))
    assert Counter(example.split for example in examples) == splits
    assert {len(example.captions) for example in examples} == {5} and len(left_out) == skipped
