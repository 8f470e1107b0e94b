"""Whatever a reading leaves unused is named, or asked about if it could be the captions."""

import openpyxl
import pytest

from keras_caption.errors import CaptionError
from keras_caption.readers.examples import read_source
from keras_caption.readers.schema import Options
from tests.data.sources import captions_of, read, read_folder, write_files
from tests.readers.layouts import table

PHOTOS = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
CAPTIONS = [f"A {colour} square on paper" for colour in ("red", "green", "blue", "pink")]
GERMAN = [f"Ein {colour}es Quadrat" for colour in ("rot", "grün", "blau", "gelb")]
EXPECTED = {name: [caption] for name, caption in zip(PHOTOS, CAPTIONS, strict=True)}


def columns(**cells):
    return table(cells, *zip(*cells.values(), strict=True))


@pytest.fixture
def captions_in(tmp_path):
    return lambda files, /, **given: captions_of(read_folder(tmp_path, PHOTOS, files, **given)[0])


def test_unused_fields_files_and_photos_are_named(captions_in, caplog):
    files = {"a.csv": columns(image=PHOTOS[:3], caption=CAPTIONS[:3], place=["Rome"] * 3)}
    with caplog.at_level("INFO", "keras_caption"):
        captions_in(files | {"train.py": "", "more.zip": ""})
    for line in ("Fields not used: 'place'", "more.zip, train.py", "no caption: d.jpg"):
        assert line in caplog.text


@pytest.mark.parametrize(
    ("name", "remedy"), [("a.zip", "Unpack"), ("a.arrow", "to_parquet"), ("a.pkl", "kc.prepare")]
)
def test_a_file_that_cannot_be_read_is_named_with_a_remedy(captions_in, caplog, name, remedy):
    for source in (".", name):
        with pytest.raises(CaptionError, match=f"{name} is a .* file.*{remedy}"):
            captions_in({name: "?"}, source=source)
    captions_in({"a.csv": columns(image=PHOTOS[:1], caption=CAPTIONS[:1])})
    assert remedy in caplog.text


@pytest.mark.parametrize(
    "cells",
    [
        {"caption": [GERMAN[0], "", "", ""], "description": CAPTIONS},
        {"caption": ["red", "green", "blue", "pink"], "description": CAPTIONS},
        {"caption": GERMAN, "ground_truth": CAPTIONS},
    ],
    ids=["covers more", "reads better", "is the truth"],
)
def test_a_field_that_could_as_well_be_the_captions_is_asked_about(captions_in, cells):
    files, rival = {"a.csv": columns(image=PHOTOS, **cells)}, list(cells)[1]
    with pytest.raises(CaptionError, match=f"(?s)--caption-column {rival}  # such as 'A red"):
        captions_in(files)
    assert captions_in(files, caption_column=rival) == EXPECTED


@pytest.mark.parametrize(
    ("files", "option"),
    [
        ({f"{n[0]}.txt": c for n, c in zip(PHOTOS, CAPTIONS, strict=True)}, ".txt"),
        ({f"words/{n[0]}.txt": c for n, c in zip(PHOTOS, CAPTIONS, strict=True)}, ".txt"),
        ({f"{n[0]}.json": {"caption": c} for n, c in EXPECTED.items()}, "json.caption"),
    ],
    ids=range(3),
)
def test_files_that_would_cover_more_photos_are_asked_about(captions_in, files, option):
    files = files | {"old.csv": columns(image=PHOTOS[:1], caption=GERMAN[:1])}
    with pytest.raises(CaptionError, match=f"(?s)1 and 4 photos.*Ein rotes.*{option} .*A red"):
        captions_in(files)
    assert list(captions_in(files, caption_column=option).values()) == list(EXPECTED.values())
    assert len(captions_in(files, files="old.csv")) == 1


def test_copies_need_no_question(captions_in):
    files = {
        "all.csv": columns(image=PHOTOS, text=CAPTIONS, alt=CAPTIONS),
        "all.json": EXPECTED,
        "urls.csv": columns(url=[f"http://x/{n}.jpg" for n in range(4)], caption=CAPTIONS),
    }
    assert captions_in(files) == EXPECTED


def test_labels_are_captions_only_for_want_of_any(captions_in, caplog):
    labels = {"labels.csv": columns(image=PHOTOS[2:], kind=["dog", "cat"])}
    assert captions_in(labels) == {"c.jpg": ["dog"], "d.jpg": ["cat"]} and "'kind'" in caplog.text
    captions_in({"notes.csv": columns(nr=[71, 72], findings=CAPTIONS[:2])})
    assert "notes.csv has no image column" in caplog.text
    assert (
        list(captions_in({"a.csv": columns(image=PHOTOS[:2], caption=CAPTIONS[:2])})) == PHOTOS[:2]
    )


@pytest.mark.parametrize(
    "files",
    [
        {
            "views.csv": columns(
                case=[4.0, 3, 2, 1], file=PHOTOS[::-1], view=["Front", "Side"] * 2
            ),
            "notes.tsv": table(("case_id", "findings"), *enumerate(CAPTIONS, 1), separator="\t"),
        },
        {
            "images.csv": columns(id=[5, 6, 7, 8], file=PHOTOS),
            "captions.csv": columns(id=[8, 7, 6, 5], image_id=[5, 6, 7, 8], caption=CAPTIONS),
        },
        {
            "train.csv": columns(sku=["k1", "k2"], photo=PHOTOS[:2]),
            "test.csv": columns(sku=["k3", "k4"], photo=PHOTOS[2:]),
            "texts.json": [{"sku": f"k{n}", "text": c} for n, c in enumerate(CAPTIONS, 1)],
        },
    ],
    ids=range(3),
)
def test_tables_are_joined_by_a_key(tmp_path, caplog, files):
    used = []
    read_folder(tmp_path, PHOTOS, files)
    examples, skipped = read_source(tmp_path, Options(), used)
    assert captions_of(examples) == EXPECTED and not skipped and not caplog.records
    assert {path.name for path in used} == set(files)
    assert [each.split for each in examples].count("test") == 2 * ("test.csv" in files)


@pytest.mark.parametrize("form", ["table", "coco"])
def test_a_language_column_asks_which_language(captions_in, form):
    rows = [
        {"image_id": name, "caption": caption, "lang": code}
        for code, captions in (("en-GB", CAPTIONS), ("de", GERMAN))
        for name, caption in zip(PHOTOS, captions, strict=True)
    ]
    images = [{"id": name, "file_name": name} for name in PHOTOS]
    files = {"all.json": rows if form == "table" else {"images": images, "annotations": rows}}
    with pytest.raises(CaptionError, match="(?s)--language en-GB.*--language de.*Ein rotes"):
        captions_in(files)
    with pytest.raises(CaptionError, match="no rows of the language 'fr'"):
        captions_in(files, language="fr")
    assert captions_in(files, language="EN") == EXPECTED
    assert captions_in(files, language="all")["a.jpg"] == [CAPTIONS[0], GERMAN[0]]


def test_a_language_chooses_among_columns_too(captions_in):
    files = {"a.csv": columns(image=PHOTOS, caption_de=GERMAN, caption_en=CAPTIONS)}
    assert captions_in(files, language="en") == EXPECTED


@pytest.mark.parametrize("header", ["image,caption,,", "image,caption"])
@pytest.mark.parametrize("separator", ",\t")
def test_captions_without_a_header_are_asked_about(tmp_path, header, separator):
    text = f"{header}\na.jpg,A dog runs,A brown dog,A pup\nb.jpg,Two girls,Kids play,\n"
    text = text.replace(",", separator)
    with pytest.raises(CaptionError, match="(?s)column 3  # such as 'A brown dog'.* caption,3,4"):
        read(tmp_path, text)
    assert len(read(tmp_path, text, caption_column="caption,3,4").items[0].captions) == 3


@pytest.mark.parametrize("gap", ["#0\t", "#0 ", " ", "\t", ",", "|"])
def test_a_quoted_caption_of_several_lines_is_whole(tmp_path, gap):
    found = read(tmp_path, f'a.jpg{gap}"A ""big"" dog\n\nruns,\nfast"\nb.jpg{gap}A cat\n', "a.txt")
    assert captions_of(found) == {"a.jpg": ['A "big" dog runs, fast'], "b.jpg": ["A cat"]}
    assert not found.skipped


def test_excels_escapes_are_no_text(tmp_path):
    rows = [("image", "caption_x000D_"), ("a.jpg", "A dog_x000D_\nruns")]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(write_files(tmp_path, "a.jpg") / "a.xlsx")
    assert captions_of(read_source(tmp_path, Options())[0]) == {"a.jpg": ["A dog runs"]}
    assert captions_of(read(tmp_path, table(*rows))) == {"a.jpg": ["A dog runs"]}


def test_a_models_captions_give_no_splits(tmp_path):
    generated = [{"image_id": "a", "caption": "a model wrote this"}]
    files = {"all.json": EXPECTED, "run_test.json": generated}
    assert {each.split for each in read_folder(tmp_path, PHOTOS, files)[0]} == {None}


def test_row_numbers_are_no_key_where_names_lead_to_photos(captions_in):
    files = {
        "all.csv": columns(id=range(4), image="abcd", caption=CAPTIONS),
        "sizes.csv": columns(id=range(4), file=PHOTOS[::-1], width=[16] * 4),
    }
    assert list(captions_in(files).items()) == list(zip("abcd", EXPECTED.values(), strict=True))


def test_a_checkpoint_named_as_an_archive_stops_nothing(captions_in):
    assert captions_in({"all.json": EXPECTED, "best.pth.tar": "PK" * 999}) == EXPECTED


@pytest.mark.parametrize("other", ["human_caption", "corrected", "Unnamed: 2"])
def test_sentences_that_may_be_the_better_captions_are_asked_about(captions_in, other):
    with pytest.raises(CaptionError, match=f"(?s)--caption-column.*{other}"):
        captions_in({"a.csv": columns(image=PHOTOS, caption=CAPTIONS, **{other: GERMAN})})


def test_without_captions_files_of_any_type_are_named(captions_in):
    with pytest.raises(CaptionError, match="Files not used: all.yaml"):
        captions_in({"all.yaml": "a.jpg: A dog"})


def test_excels_escape_is_no_part_of_a_name(captions_in):
    names = [f"{name}_x000D_" for name in PHOTOS]
    assert captions_in({"a.csv": columns(image=names, caption=CAPTIONS)}) == EXPECTED
