import contextlib
import itertools
import json
import os
import re
import resource
import shutil
import signal
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from keras_caption.errors import CaptionError
from keras_caption.library.table_forms import COLUMNS, JsonLines, Spreadsheet
from tests.library.stand_in import (
    FIXTURES,
    ShadeReader,
    column,
    csv_rows,
    edit,
    put_aside,
    run,
    write_photos,
)

FORMS = pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl"])


def test_what_each_form_holds(photos, tmp_path):
    for suffix in ("csv", "tsv", "jsonl"):
        run(photos, ShadeReader("café, {}"), out=tmp_path / f"t.{suffix}")
    assert (
        (tmp_path / "t.csv")
        .read_bytes()
        .decode()
        .startswith(
            '\ufeffimage,caption,confidence,written_by,stamp\nphotos/a.png,"café, 90",0.9,model,v3:'
        )
    )
    assert csv_rows(tmp_path / "t.tsv", "\t") == csv_rows(tmp_path / "t.csv")
    first = json.loads((tmp_path / "t.jsonl").read_bytes().splitlines()[0].decode())
    assert first.pop("stamp").startswith("v3:model:")
    assert first == {
        "image": "photos/a.png",
        "caption": "café, 90",
        "confidence": 0.9,
        "written_by": "model",
    }


@FORMS
def test_prepare_reads_it(suffix, photos, tmp_path):
    from keras_caption.data.sources import Options, read_contents

    table = tmp_path / "tables" / f"t{suffix}"
    provider = ShadeReader("un café à {} euros", keywords=("cup", "table", "drink", "coffee"))
    run(photos, provider, min_confidence=0.3, keywords=True, out=table)
    contents = read_contents(table, Options())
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
    assert len(captions := re.findall("é, .{3}0", whole.decode())) == 2
    for length in range(0 if suffix == ".jsonl" else whole.index(b"\n"), len(whole), 3):
        table.write_bytes(whole[:length])
        run(photos, provider, out=table)
        assert re.findall("é, .{3}0", table.read_text("utf-8")) == captions, length
        assert len(table.read_bytes().splitlines()) == len(whole.splitlines()), length


@pytest.mark.parametrize("last_line", ["b.png,sha", 'b.png,"shade 1', "b.p"])
def test_a_cut_off_row_is_mended_though_a_new_photo_comes_first(last_line, photos):
    run(photos / "b.png", out=photos / "t.csv")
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
    *kept, last = (line.replace('"', "") for line in lines)
    for old, new in zip(text.format(mine).replace('"', "").splitlines(), kept, strict=True):
        assert new.startswith(old)
    assert last.startswith(new_row)
    assert (photos / "a.txt").read_text("utf-8") == f"{mine}\n"


def test_a_table_in_another_encoding_is_copied_before_it_changes(photos, caplog):
    saved = "image,caption\na.png,кот\n".encode("cp1251")
    (photos / "t.csv").write_bytes(saved)
    run(photos, out=photos / "t.csv", encoding="cp1251")
    assert caplog.records[-1].args[1].read_bytes() == saved
    assert run(photos, out=photos / "t.csv", encoding="cp1251").kept == 3
    assert csv_rows(photos / "t.csv")[1][:2] == ["a.png", "кот"]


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
    assert csv_rows(photos / "t.csv")[1][:3] == ["'-1.png", "'=SUM(A1) shade 5", "0.05"]
    assert run(photos, out=photos / "t.csv", sidecar="txt").kept == 1
    assert (photos / "-1.txt").read_text() == "=SUM(A1) shade 5\n"


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([Spreadsheet(","), Spreadsheet("\t"), Spreadsheet(";"), JsonLines()]),
    st.lists(st.text("'\"=-@,;\t\n\\é熊\u2028 a", min_size=1).map(str.strip), min_size=2),
)
def test_any_text_is_read_back(form, texts):
    form.add_columns(COLUMNS)
    pairs = list(itertools.pairwise(texts))
    lines = (form.line({"image": image, "caption": caption}) for image, caption in pairs)
    rows = form.rows("".join(lines), 1)
    assert [(row.cells["image"], row.cells["caption"]) for row in rows] == pairs


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", b"item,price\nmilk,2\n"),
        ("t.tsv", bytes(range(256))),
        ("t.jsonl", b'{"item": "milk"}'),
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
        ("t.csv", b"\xef\xbb\xbfimage,caption\na.png,caf\xe9\n", "line 2: not utf-8"),
        ("t.jsonl", b'{"image": "a.png", "caption": "a"}\n{"image": 1}\n', "line 2: it must"),
        ("t.csv", b"image,description\na.png,Granny\n", "names photos, but its header(?!.*overw)"),
        ("t.jsonl", b'{"image": "a.png" "caption": "Granny"}\n', "line 1 must(?!.*overw)"),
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


def test_one_run_at_a_time_whatever_its_cache(photos, tmp_path, monkeypatch):
    def meanwhile():
        monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path / "other"))
        with pytest.raises(CaptionError, match="Another process"):
            run(photos, out=photos / "t.csv")

    assert run(photos, ShadeReader(meanwhile=meanwhile), out=photos / "t.csv").captioned == 3


def test_an_edit_saved_during_a_run_stays(photos):
    table = photos / "t.csv"
    run(photos, out=table, min_confidence=0.6)

    def meanwhile():
        edit(table, "shade 90", "Granny")
        edit(table, "b.png,", "b.png,Rex")

    run(photos, ShadeReader(meanwhile=meanwhile), out=table)
    assert column(table) == {"a.png": "Granny", "b.png": "Rex", "été/c.jpg": "shade 50"}
    run(photos, out=table)
    assert list(column(table, "written_by").values()) == ["person", "person", "model"]


def test_a_table_that_is_broken_during_a_run_stops_it_and_stays(photos):
    run(photos / "a.png", out=(table := photos / "t.csv"))
    provider = ShadeReader(meanwhile=lambda: edit(table, "shade 90", '"Granny'))
    with pytest.raises(CaptionError, match="line 2"):
        run(photos, provider, out=table)
    assert '"Granny' in table.read_text("utf-8") and "b.png" not in table.read_text("utf-8")


def test_a_full_disk_leaves_no_part_of_a_row(photos):
    table = photos / "t.csv"
    run(photos / "a.png", out=table)
    whole, limits = table.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) + len("b.png,sha"), limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            run(photos, out=table)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert table.read_bytes() == whole


@pytest.mark.parametrize("moved", ["photos", "photos/t.csv"])
def test_nothing_is_left_where_the_table_or_the_folder_was(moved, photos, tmp_path):
    files = {"out": photos / "t.csv", "sidecar": "xmp", "report": photos / "r.html"}
    run(photos / "a.png", **files)
    provider = ShadeReader(meanwhile=lambda: (tmp_path / moved).rename(tmp_path / "elsewhere"))
    with contextlib.suppress(CaptionError):
        assert len(run(photos, provider, **files).problems) == 2
    assert not (tmp_path / moved).exists()


def test_a_replaced_photo_is_captioned_again_unless_a_person_did(photos, caplog):
    table = photos / "t.csv"
    run(write_photos(photos, {"d.png": 5}), out=table)
    edit(table, "shade 10", "Rex")
    write_photos(photos, {"a.png": 91, "b.png": 11})
    tags = PngImagePlugin.PngInfo()
    tags.add_text("Rating", "5")
    Image.open(photos / "d.png").save(photos / "d.png", pnginfo=tags)
    run(photos, provider := ShadeReader(), out=table)
    assert provider.seen == [91]
    assert [column(table)[name] for name in ("a.png", "b.png")] == ["shade 91", "Rex"]
    assert "have changed" in caplog.text and "b.png" in caplog.text


def test_names_that_differ_only_in_unicode_have_a_row_each(tmp_path):
    names = [unicodedata.normalize(form, "é.png") for form in ("NFC", "NFD")]
    for shade, name in enumerate(names):
        run(write_photos(tmp_path, {name: shade}), out=tmp_path / "t.csv")
    assert column(tmp_path / "t.csv") == {names[0]: "shade 0", names[1]: "shade 1"}


def test_a_lower_threshold_fills_the_rows_that_the_model_left_empty(photos):
    table = photos / "t.csv"
    run(photos, out=table, min_confidence=0.6)
    edit(table, "shade 90", "")
    for threshold, expected in ((0.6, []), (0.3, [50]), (None, [10])):
        run(photos, provider := ShadeReader(), out=table, min_confidence=threshold)
        assert provider.seen == expected
    assert list(column(table).values()) == ["", "shade 10", "shade 50"]


def test_a_person_can_accept_a_caption_in_the_table(photos):
    run(photos, out=photos / "t.csv")
    edit(photos / "t.csv", ",model,", ",Person,")
    run(write_photos(photos, {"a.png": 91}), out=photos / "t.csv")
    assert csv_rows(photos / "t.csv")[1][1:4] == ["shade 90", "0.9", "person"]


@pytest.mark.parametrize(("name", "kind"), [("t.csv", "xmp"), ("t.jsonl", "txt")])
def test_version_1_opens_whole(name, kind, library_v1, caplog):
    table, files = library_v1 / name, {"out": library_v1 / name, "sidecar": kind}
    sidecar = {each: next(library_v1.glob(f"{each}*.{kind}")) for each in "ac"}
    edit(table, "shade 90", "Granny")
    run(library_v1, provider := ShadeReader(), **files)
    assert not provider.started
    assert "Granny" in table.read_text() and "shade 90" in sidecar["a"].read_text()
    assert "both kept" in caplog.text
    run(library_v1, **files, overwrite=True)
    assert "Granny" in sidecar["a"].read_text() and put_aside(library_v1) == ["shade 90"]
    edit(table, "shade 50", "Rex")  # From now on an edit is known for one.
    run(library_v1, **files)
    assert "Rex" in sidecar["c"].read_text()


@pytest.mark.parametrize("version", [2, 3])
def test_later_versions_open_whole(version, tmp_path, caplog):
    library = shutil.copytree(FIXTURES / f"library-v{version}", tmp_path / "library")
    files = {"out": library / "t.csv", "sidecar": "xmp", "keywords": True}
    before = [row[:5] for row in csv_rows(library / "t.csv")]
    run(library, provider := ShadeReader(), **files)
    assert not provider.started and not caplog.records
    assert [row[:5] for row in csv_rows(library / "t.csv")] == before
    assert put_aside(library) == ["Grandmother"]


def test_edits_and_moves_made_before_the_upgrade_count(tmp_path, caplog):
    library = shutil.copytree(FIXTURES / "library-v2", tmp_path / "library")
    edit(library / "t.csv", 'Granny,0.9,"dog, beach"', "Oma,0.9,dog")
    for end in ("png", "png.xmp"):
        (library / f"b.{end}").rename(library / f"c.{end}")
    run(library, provider := ShadeReader(), out=library / "t.csv", sidecar="xmp", keywords=True)
    assert not provider.started and not caplog.records
    assert column(library / "t.csv") == {"a.png": "Oma", "c.png": "shade 10"}
    assert not re.search("Granny|beach", (library / "a.png.xmp").read_text())


def test_version_2s_text_files_are_known_by_their_stamps_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(tmp_path))
    (tmp_path / "tables").mkdir()
    log = "0123456789abcdef v2:model:848f3025:9d7cb26e16c5:0::\n"
    (tmp_path / "tables" / "text-sidecars.log").write_text(log)
    shutil.copy(FIXTURES / "library-v2" / "b.png", tmp_path)
    (tmp_path / "b.txt").write_text("shade 10\n")
    for _ in range(2):
        assert run(tmp_path, sidecar="txt").kept == 1
        shutil.rmtree(tmp_path / "tables")
    assert run(write_photos(tmp_path, {"b.png": 11}), sidecar="txt").captioned == 1


@pytest.mark.parametrize("sidecar", [None, "txt"])
@pytest.mark.parametrize("names", ["bcd", "bac", "cab", "zbc"])
def test_rows_follow_photos_that_take_each_others_names(names, sidecar, tmp_path):
    table = tmp_path / "t.csv"
    run(write_photos(tmp_path, {"a.png": 1, "b.png": 2, "c.png": 3}), out=table, sidecar=sidecar)
    edit(table, "shade", "Mine", 3)
    run(tmp_path, out=table, sidecar=sidecar)
    shades = {f"{name}.png": shade for shade, name in enumerate(names, 1)}
    run(write_photos(tmp_path, {"a.png": 9} | shades), out=table, sidecar=sidecar)
    mine = {name: f"Mine {shade}" for name, shade in shades.items()}
    assert {name: column(table)[name] for name in mine} == mine
    assert len(csv_rows(table)) == 1 + len({"a.png", *names} - {"a"})


def test_of_a_photos_several_rows_one_is_used_and_the_others_stay(photos):
    run(photos, out=(table := photos / "t.csv"), sidecar="txt")
    edit(table, "\n", "\na.png,Granny\na.png,Oma\n")
    for _ in range(2):
        run(photos, out=table, sidecar="txt")
        assert (photos / "a.txt").read_text() == "Granny\n"
    assert [row[1] for row in csv_rows(table)[1:4]] == ["Granny", "Oma", "shade 90"]
