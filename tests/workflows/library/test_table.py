import json
import os
import shutil
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_caption.data.sources import Options, opened_source
from keras_caption.errors import CaptionError
from keras_caption.workflows.library.table import table_claimed
from keras_caption.workflows.library.table_forms import JsonLines, Row, Spreadsheet
from tests.workflows.library.stand_in import ShadeReader, csv_rows, run, write_photos

FORMS = pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl"])


def test_what_each_form_holds(photos, tmp_path):
    for suffix in ("csv", "tsv", "jsonl"):
        run(photos, ShadeReader("café, {}"), out=tmp_path / f"t.{suffix}")
    assert (tmp_path / "t.csv").read_bytes().decode() == (
        '\ufeffimage,caption,confidence\nphotos/a.png,"café, 90",0.9\n'
        'photos/b.png,"café, 10",0.1\nphotos/été/c.jpg,"café, 50",0.5\n'
    )
    assert csv_rows(tmp_path / "t.tsv", "\t") == csv_rows(tmp_path / "t.csv")
    first = json.loads((tmp_path / "t.jsonl").read_bytes().splitlines()[0].decode())
    assert first == {"image": "photos/a.png", "caption": "café, 90", "confidence": 0.9}


@FORMS
def test_prepare_reads_it(suffix, photos, tmp_path):
    table = tmp_path / "tables" / f"t{suffix}"
    run(photos, ShadeReader("un café à {} euros"), min_confidence=0.3, out=table)
    with opened_source(table, Options()) as contents:
        captions = sorted(caption for each in contents.examples for caption in each.captions)
    assert captions == ["un café à 50 euros", "un café à 90 euros"]


@FORMS
def test_it_carries_on_and_moves_with_its_folder(suffix, photos, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(photos, ShadeReader(stop_after=2), out=photos / f"t{suffix}")
    moved = write_photos(photos.rename(tmp_path / "moved"), {"0.png": 7})
    (tmp_path / "link").symlink_to(moved)
    provider = ShadeReader()
    summary = run([moved, tmp_path / "link", moved / "0.png"], provider, out=moved / f"t{suffix}")
    assert (provider.seen, summary.kept) == ([7, 50], 2)
    idle = ShadeReader()
    assert run(tmp_path / "link", idle, out=moved / f"t{suffix}", overwrite=True).kept == 4
    assert not idle.started


@FORMS
def test_a_file_cut_off_anywhere_ends_up_the_same(suffix, tmp_path):
    photos = write_photos(tmp_path / "p", {"a.png": 90, "é.png": 10})
    table, provider = photos / f"t{suffix}", ShadeReader('é, "{}"', has_confidence=False)
    run(photos, provider, out=table)
    whole = table.read_bytes()
    for length in range(0 if suffix == ".jsonl" else whole.index(b"\n"), len(whole)):
        table.write_bytes(whole[:length])
        run(photos, provider, out=table)
        assert table.read_bytes().rstrip() == whole.rstrip(), length


@pytest.mark.parametrize("last_line", ["b.png,sha", 'b.png,"other wor', "b.p"])
def test_a_cut_off_row_is_mended_though_a_new_photo_comes_first(last_line, photos):
    (photos / "t.csv").write_text(f"image,caption,confidence\n{last_line}", "utf-8-sig")
    run(photos, out=photos / "t.csv")
    captions = sorted(row[1] for row in csv_rows(photos / "t.csv")[1:])
    assert captions == ["shade 10", "shade 50", "shade 90"]


@pytest.mark.parametrize(
    ("text", "encoding", "new_row"),
    [
        ("image;caption;confidence\r\na.png;{};0,9\r\n;;\r\n", "cp1252", "b.png;shade 10;0.1"),
        ("image\tcaption\tconfidence\r\na.png\t{}\t\r\n", "utf-16", "b.png\tshade 10\t0.1"),
        ('Mine\n"Caption",By,"Image"\n"{}",me,.\\a.png', "utf-8", "shade 10,,b.png"),
        ("sep=;\rimage;caption\ra.png;{}\r", "utf-8-sig", "b.png;shade 10"),
        ("image,caption,confidence\na.png,{}", "utf-8-sig", "b.png,shade 10,0.1"),
    ],
)
def test_edited_rows_stay_however_the_table_was_saved(text, encoding, new_row, tmp_path):
    photos = write_photos(tmp_path, {"a.png": 90, "b.png": 10})
    mine = "Un élève près de la fenêtre du château à Noël"
    (photos / "t.csv").write_bytes(text.format(mine).encode(encoding))
    run(photos, out=photos / "t.csv", sidecar="txt")
    lines = (photos / "t.csv").read_text("utf-8-sig").splitlines()
    assert lines == [*text.format(mine).splitlines(), new_row]
    assert (photos / "a.txt").read_text("utf-8") == f"{mine}\n"


def test_a_table_in_another_encoding_is_copied_before_it_changes(photos, caplog):
    saved = "image,caption\na.png,кот\n".encode("cp1251")
    (photos / "t.csv").write_bytes(saved)
    run(photos, out=photos / "t.csv", encoding="cp1251")
    assert caplog.records[-1].args[1].read_bytes() == saved
    assert run(photos, out=photos / "t.csv", encoding="cp1251").kept == 3
    assert csv_rows(photos / "t.csv")[1] == ["a.png", "кот"]


def test_other_spellings_of_a_name_are_the_same_photo(photos):
    names = [photos / "a.png", "../photos/b.png ", unicodedata.normalize("NFD", "été\\c.jpg")]
    rows = "".join(f"{name},mine\n" for name in names)
    (photos / "t.csv").write_text(f"image,caption\n{rows}", "utf-8-sig")
    assert run(photos, out=photos / "t.csv").kept == 3


def test_paths_lead_out_of_a_linked_folder(photos, tmp_path):
    (tmp_path / "deep" / "er").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "er")
    run(photos, out=tmp_path / "link" / "t.csv")
    assert csv_rows(tmp_path / "link" / "t.csv")[1][0] == "../../photos/a.png"


def test_text_never_becomes_a_formula(tmp_path):
    photos = write_photos(tmp_path, {"-1.png": 5})
    run(photos, prefix="=SUM(A1)", out=photos / "t.csv")
    assert csv_rows(photos / "t.csv")[1] == ["'-1.png", "'=SUM(A1) shade 5", "0.05"]
    assert run(photos, out=photos / "t.csv", sidecar="txt").kept == 1
    assert (photos / "-1.txt").read_text() == "=SUM(A1) shade 5\n"


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([Spreadsheet(","), Spreadsheet("\t"), Spreadsheet(";"), JsonLines()]),
    st.lists(st.text("'\"=-@,;\t\n\\é熊\u2028 a", min_size=1).map(str.strip), min_size=2),
)
def test_any_text_is_read_back(form, texts):
    rows = [Row(image, caption, 0.25) for image, caption in zip(texts, texts[1:], strict=False)]
    assert list(form.rows(form.header() + "".join(map(form.line, rows)))) == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", b"item,price\nmilk,2\n"),
        ("t.tsv", bytes(range(256))),
        ("t.jsonl", b'{"image": "a.png"}'),
    ],
)
def test_another_kind_of_file_needs_overwrite(name, content, photos):
    (photos / name).write_bytes(content)
    with pytest.raises(CaptionError, match="is no table.*--overwrite"):
        run(photos, out=photos / name)
    assert (photos / name).read_bytes() == content
    assert run(photos, out=photos / name, overwrite=True).captioned == 3
    assert run(photos, out=photos / name).kept == 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b'image,caption\na.png,"a dog\nb.png,a cat\n', "line 2: the row cannot"),
        ("t.csv", b"image,caption\nb.png,a cat\na.png,a dog, running\n", "line 3.*more cells"),
        ("t.csv", b"\xef\xbb\xbfimage,caption\na.png,caf\xe9\n", "not UTF-8"),
        ("t.jsonl", b'{"image": "a.png", "caption": "a"}\n{"image": 1}\n', "line 2: it must"),
        ("t.xlsx", b"", "must end in .csv"),
    ],
)
def test_a_damaged_table_is_never_replaced(name, content, cause, photos):
    (photos / name).write_bytes(content)
    with pytest.raises(CaptionError, match=cause):
        run(photos, out=photos / name, overwrite=True)
    assert (photos / name).read_bytes() == content


def test_a_bad_photo_costs_only_itself_and_is_tried_again(photos):
    (photos / "aa.png").write_bytes(b"not yet")
    odd = shutil.copy(photos / "a.png", photos / os.fsdecode(b"\xff.png"))
    summary = run(photos, out=photos / "t.csv")
    assert (summary.captioned, set(summary.problems)) == (3, {photos / "aa.png", odd})
    assert run(write_photos(photos, {"aa.png": 3}), out=photos / "t.csv").captioned == 1


def test_one_run_at_a_time(photos):
    with table_claimed(photos / "t.csv"), pytest.raises(CaptionError, match="Another process"):
        run(photos, out=photos / "t.csv")
