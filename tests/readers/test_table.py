import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_caption.errors import CaptionError
from keras_caption.readers.examples import MAX_CAPTION_CHARACTERS
from keras_caption.text.wrappers import one_line
from tests.data.sources import captions_of, read

EXPECTED = {"p/a.jpg": ["A dog, wet", "A pup"], "é.png": ["A cat"]}
SAME_TABLE = {
    "plain": 'image,caption\np/a.jpg,"A dog, wet"\né.png,A cat\np/a.jpg,A pup\n',
    "excel": "\ufeffsep=;\r\nImage;Caption;;\r\np\\a.jpg;A dog, wet;;\r\n;;;\r\n"
    "p\\a.jpg;A pup;;\r\né.png;A cat;;\r\n",
    "title": '"My" photos, 2024\n\nTEXT\tFile Name\n"A dog,\nwet"\tp/a.jpg\nA pup\tp/a.jpg\n'
    "A cat\te\u0301.png",
    "german": "Nr;Bild;Beschreibung\n1;p/a.jpg;A dog, wet\n2;p/a.jpg;A pup\n3;é.png;A cat\n",
    "no header": './p/a.jpg,"A dog, wet"\rp/a.jpg,A pup\ré.png,A cat\r',
    "unquoted comma": "image,caption\np/a.jpg,A dog, wet\np/a.jpg,A pup\né.png,A cat\n",
    "padded": 'image, caption\np/a.jpg, "A dog, wet"\np/a.jpg, A pup\né.png, A cat\n',
    "wide": 'id,photo,caption_1,caption_2,note\n1,p/a.jpg,"A dog, wet",A pup,ok\n2,é.png,A cat,,\n',
    "pandas": ",filename,raw\n0,p/a.jpg,\"['A dog, wet', 'A pup']\"\n1,é.png,['A cat']\n",
    "joined": 'image,caption\np/a.jpg,"A dog, wet"\nimage,caption\np/a.jpg,A pup\né.png,A cat\n',
    "flickr30k": "image_name| comment_number| comment\np/a.jpg| 0| A dog, wet\n"
    "p/a.jpg| 4| A pup\né.png| 0| A cat\n",
    "numpy": "image,caption\np/a.jpg,\"['A dog, wet'\n 'A pup']\"\né.png,['A cat']\n",
    "trailing": "image,caption,\np/a.jpg,A dog, wet,\np/a.jpg,A pup,\né.png,A cat,\n",
    "unlabelled": 'image,caption,\np/a.jpg,"A dog, wet",ok\np/a.jpg,A pup,\né.png,A cat,\n',
    "bare comma": "p/a.jpg,A dog, wet\np/a.jpg,A pup\né.png,A cat\n",
    "same header": 'image,caption,caption\np/a.jpg,"A dog, wet",A pup\né.png,A cat,\n',
    "numbered": 'image,caption\np/a.jpg#0,"A dog, wet"\np/a.jpg#1,A pup\né.png#0,A cat\n',
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_spelling_gives_the_same_captions(tmp_path, form):
    annotations = read(tmp_path, SAME_TABLE[form])
    assert captions_of(annotations) == EXPECTED and not annotations.skipped


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(
    captions=st.lists(st.text('ab é犬,;|\t\n"#7', max_size=12), min_size=1, max_size=4),
    separator=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.sampled_from([1, -1]),
)
def test_what_csv_writes_comes_back(tmp_path_factory, captions, separator, quoting, order):
    rows = [(f"{number}.jpg", caption + "x") for number, caption in enumerate(captions)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows(row[::order] for row in [("image", "caption"), *rows])
    found = read(tmp_path_factory.mktemp("table"), text.getvalue())
    assert captions_of(found) == {name: [one_line(caption)] for name, caption in rows}


def test_quotes_in_an_unquoted_tsv_are_text(tmp_path):
    found = read(tmp_path, 'image\tcaption\na.jpg\t"Stop\nb.jpg\tA pipe of 5"\n')
    assert captions_of(found) == {"a.jpg": ['"Stop'], "b.jpg": ['A pipe of 5"']}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('image,caption\na.jpg,ok\nb.jpg,"A dog\nc.jpg,A cat\n', "line 3: a quote"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A pipe of 5"\n', "line 2: a quote"),
        ("caption,image\nok,a.jpg\nA dog, wet,b.jpg\n", "line 3: the row has 3 cells"),
        ("image,caption,split\na.jpg,A dog,holdout\n", "line 2: the split 'holdout'"),
        ("Bild,Ort,Satz\na.jpg,Bonn,Ein Hund\n", "(?s)--caption-column.*'Bonn'.*'Ein Hund'"),
        ("old,new,caption\na.jpg,b.jpg,A dog\n", "(?s)--image-column old.*column new"),
        ("image,score\na.jpg,3\n", "no caption column"),
        ("Dear diary\n", "no image and caption columns"),
        (" \n", "is empty"),
    ],
)
def test_what_is_unclear_names_the_cause(tmp_path, content, message):
    with pytest.raises(CaptionError, match=message):
        read(tmp_path, content)


def test_columns_can_be_named_or_numbered(tmp_path):
    table = "Nummer,Ort,Satz\n17,Bonn,Ein Hund\n"
    found = read(tmp_path, table, image_column="nummer", caption_column="Satz")
    assert captions_of(found) == {"17": ["Ein Hund"]}
    assert captions_of(read(tmp_path, "a.jpg,Bonn,Hund", caption_column="3")) == {"a.jpg": ["Hund"]}
    with pytest.raises(CaptionError, match="no column 'Text'.*'image', 'caption'"):
        read(tmp_path, "image,caption\na.jpg,A dog\n", caption_column="Text")


def test_splits_have_aliases_and_an_override(tmp_path):
    table = "image,caption,Split\na.jpg,x,Training\nb.jpg,x,dev\nc.jpg,x,TEST\n"
    assert [item.split for item in read(tmp_path, table).items] == ["train", "val", "test"]
    assert {item.split for item in read(tmp_path, table + "d.jpg,x,?", split="val").items} == {
        "val"
    }


def test_unusable_rows_are_listed_with_their_lines(tmp_path):
    longest = "x" * MAX_CAPTION_CHARACTERS
    found = read(tmp_path, f"image,caption\na.jpg,\n,A dog\nc.jpg,{longest}x\nd.jpg,{longest}\n")
    assert captions_of(found) == {"d.jpg": [longest]}
    assert [item.source for item in found.skipped] == [
        "a.jpg (captions.csv, line 2)",
        "captions.csv, line 3",
        "c.jpg",
    ]


@pytest.mark.parametrize("cell", ["#N/A", "#NAME?", "#DIV/0!", "#WERT!", "nan", "NULL"])
def test_an_error_cell_is_listed_and_is_no_caption(tmp_path, cell):
    found = read(tmp_path, f"image,caption\na.jpg,{cell}\nb.jpg,#1 fan\n")
    assert captions_of(found) == {"b.jpg": ["#1 fan"]} and cell in found.skipped[0].reason


def test_a_first_row_without_its_separator_is_no_title(tmp_path):
    found = read(tmp_path, "a.jpg A dog\nb.jpg\tA cat\n")
    assert [item.source for item in found.skipped] == ["captions.csv, line 1"]
