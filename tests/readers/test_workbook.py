import openpyxl
import pytest

from keras_caption.errors import CaptionError
from keras_caption.readers.examples import read_source
from keras_caption.readers.schema import Options
from tests.data.sources import captions_of, read, write_files


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def examples_in(folder, book, texts=None):
    book.save(write_files(folder, "1.jpg", "2.jpg", texts=texts) / "a.xlsx")
    return read_source(folder, Options())[0]


def test_a_title_merged_cells_comments_and_errors(tmp_path):
    rows = [
        *(["Holiday photos"], [], ["File name", "Caption (English)", "Comments"]),
        *(["1.jpg", "A dog runs", "blurry, take it again"], [None, "A pup"]),
        *(["2.jpg", "#N/A"], ["2.jpg", "Two girls"]),
    ]
    book = workbook(Photos=rows)
    book["Photos"].merge_cells("A1:C1")
    book["Photos"].merge_cells("A4:A5")
    expected = {"1.jpg": ["A dog runs", "A pup"], "2.jpg": ["Two girls"]}
    assert captions_of(examples_in(tmp_path, book)) == expected


def test_sheets_name_splits_and_hidden_ones_are_passed_over(tmp_path):
    header = ["id", "caption"]
    book = workbook(Train=[header, [1, "A"]], Test=[header, [2.0, "B"]], Old=[header, [1, "C"]])
    book["Old"].sheet_state = "hidden"
    found = [(each.split, each.captions) for each in examples_in(tmp_path, book)]
    assert found == [("train", ("A",)), ("test", ("B",))]


def test_two_sheets_about_one_photo_ask_for_a_choice(tmp_path):
    header = ["image", "caption"]
    book = workbook(en=[header, ["1.jpg", "A dog"]], de=[header, ["1.jpg", "Ein Hund"]])
    with pytest.raises(CaptionError, match="(?s)column en.caption.*column de.caption"):
        examples_in(tmp_path, book)
    examples, _ = read_source(tmp_path, Options(caption_column="de.caption"))
    assert captions_of(examples) == {"1.jpg": ["Ein Hund"]}


def test_a_workbook_gives_way_to_its_export(tmp_path, caplog):
    book = workbook(Photos=[["image", "caption"], ["1.jpg", "A dog"]])
    examples = examples_in(tmp_path, book, {"a.csv": "image,caption\n1.jpg,A pup\n"})
    assert captions_of(examples) == {"1.jpg": ["A pup"]} and "a.xlsx" in caplog.text


def test_a_stray_cell_far_away_is_refused(tmp_path):
    book = workbook()
    book.active["XFD1048576"] = "x"
    with pytest.raises(CaptionError, match="more than 2,000,000 cells"):
        examples_in(tmp_path, book)


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_what_cannot_be_opened_asks_for_csv(tmp_path, name):
    with pytest.raises(CaptionError, match="as CSV"):
        read(tmp_path, b"PK\3\4", name)
