"""Which field is taken for the photo and the caption, and when the reader asks instead."""

import pytest

from keras_caption.errors import CaptionError
from tests.data.sources import captions_of, read_folder
from tests.readers.layouts import table

PHOTOS = ["1.jpg", "2.jpg"]
CAPTIONS = ["A dog runs on the beach", "Two girls play in a park"]
OTHERS = ["Ein Hund läuft am Strand", "Zwei Mädchen spielen im Park"]
QUESTIONS = ["What is the dog doing?", "How many girls are there?"]
EXPECTED = {name: [caption] for name, caption in zip(PHOTOS, CAPTIONS, strict=True)}


def captions_in(folder, columns, photos=PHOTOS, **options):
    files = {"a.csv": table(columns, *zip(*columns.values(), strict=True))}
    return captions_of(read_folder(folder, photos, files, **options)[0])


@pytest.mark.parametrize(
    "columns",
    [
        {"description": OTHERS, "caption": CAPTIONS},
        {"Comments": OTHERS, "Caption (English)": CAPTIONS},
        {"Notes": OTHERS, "Satz": CAPTIONS},
        {"place": ["Nice", "New York"], "what": CAPTIONS},
        {"caption_source": OTHERS, "text": CAPTIONS},
        {"blip_caption": OTHERS, "description": CAPTIONS},
        {"text": QUESTIONS, "answer": CAPTIONS},
        {"task": ["Describe this photo"] * 2, "target": CAPTIONS},
        {"id": [2, 1], "prompt": CAPTIONS},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_the_evidence_decides(tmp_path, columns):
    assert captions_in(tmp_path, {"image": PHOTOS, **columns}) == EXPECTED


@pytest.mark.parametrize(
    "columns",
    [
        {"caption_de": OTHERS, "caption_en": CAPTIONS},
        {"de": OTHERS, "en": CAPTIONS},
        {"caption": ["TODO"] * 2, "description": CAPTIONS},
        {"text": ["STOP", "EXIT"], "what": CAPTIONS},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_two_plausible_answers_are_shown_and_an_option_settles_it(tmp_path, columns):
    columns = {"image": PHOTOS, **columns}
    with pytest.raises(CaptionError, match="--caption-column") as refusal:
        captions_in(tmp_path, columns)
    _, first, second = columns
    assert all(
        f"{name}  # such as {columns[name][0]!r}" in str(refusal.value) for name in (first, second)
    )
    assert captions_in(tmp_path, columns, caption_column=second) == EXPECTED


@pytest.mark.parametrize(
    "columns",
    [
        {"question": QUESTIONS, "answer": [4, 2]},
        {"prefix": ["caption en"] * 2, "suffix": [4, 2]},
        {"uid": ["shape_01", "shape_02"]},
        {"Comments": ["blurry", "ok"]},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_prompts_ids_and_notes_are_no_captions(tmp_path, columns):
    with pytest.raises(CaptionError, match="--caption-column"):
        captions_in(tmp_path, {"image": PHOTOS, **columns})


def test_several_caption_columns_can_be_named(tmp_path):
    found = captions_in(
        tmp_path, {"image": PHOTOS, "a": CAPTIONS, "b": OTHERS}, caption_column="a,b"
    )
    assert found["1.jpg"] == [CAPTIONS[0], OTHERS[0]]


def test_the_photo_is_the_field_that_leads_to_files(tmp_path):
    columns = {"original": ["DSC_8.jpg", "DSC_9.jpg"], "kept": PHOTOS, "caption": CAPTIONS}
    assert captions_in(tmp_path, columns) == EXPECTED


def test_row_numbers_never_stand_in_for_missing_photos(tmp_path):
    assert not captions_in(
        tmp_path, {"id": [1, 2], "file": ["x.jpg", "y.jpg"], "caption": CAPTIONS}
    )


def test_two_fields_that_lead_to_different_photos_are_asked_about(tmp_path):
    columns = {"before": PHOTOS[::-1], "after": PHOTOS, "caption": CAPTIONS}
    with pytest.raises(CaptionError, match="(?s)--image-column before.*--image-column after"):
        captions_in(tmp_path, columns)
    assert captions_in(tmp_path, columns, image_column="after") == EXPECTED


def test_a_folder_field_tells_namesakes_apart(tmp_path):
    columns = {"folder": ["x", "y"], "file": ["1.jpg"] * 2, "caption": CAPTIONS}
    found = captions_in(tmp_path, columns, ["x/1.jpg", "y/1.jpg"])
    assert found == {"x/1.jpg": CAPTIONS[:1], "y/1.jpg": CAPTIONS[1:]}


def test_the_table_that_caption_writes_is_read(tmp_path):
    rows = [
        ("../p/1.jpg", "'-5 degrees", 0.5),
        ("../p/2.jpg", "", ""),
        ("'=3.jpg", "'tis a cat", 1),
    ]
    files = {"out/a.csv": "\ufeff" + table(("image", "caption", "confidence"), *rows)}
    examples, skipped = read_folder(
        tmp_path, ["p/1.jpg", "p/2.jpg", "out/=3.jpg"], files, "out/a.csv"
    )
    assert [each.captions for each in examples] == [("-5 degrees",), ("'tis a cat",)]
    assert len(skipped) == 1
