"""Ways in which people's captions and keywords were once lost."""

import shutil
import stat

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from keras_caption.errors import CaptionError
from keras_caption.library.editing import Library
from keras_caption.metadata.fingerprints import fingerprint
from keras_caption.metadata.xmp import Xmp
from tests.images.raws import dng_bytes
from tests.library.stand_in import (
    ShadeReader,
    column,
    csv_rows,
    edit,
    program,
    put_aside,
    run,
    save_rows,
    write_photos,
)

KINDS = pytest.mark.parametrize("kind", ["xmp", "txt"])


def sidecar(photos, kind, stem="a"):
    return photos / f"{stem}.{'txt' if kind == 'txt' else 'png.xmp'}"


def set_property(path, name, values):
    xmp = Xmp(path.read_bytes() if path.exists() else b"")
    xmp.set(name, values)
    path.write_bytes(xmp.content())


def values(path, name):
    return Xmp(path.read_bytes()).values(name)


def both(photos, name="a.png"):
    item = Library(photos).get(name)
    return [item.caption, *(rival.text for rival in item.rivals)]


@pytest.mark.parametrize("is_ours", [True, False])
@pytest.mark.parametrize("text", ["Our_wedding_in_2019", "<p>At the lake, 1974</p>", "Leica M6"])
def test_whatever_a_person_types_into_a_sidecar_is_a_caption(text, is_ours, photos):
    if is_ours:
        run(photos, out=photos / "t.csv", sidecar="xmp")
    set_property(photos / "a.png.xmp", "dc:description", [text])
    run(photos, out=photos / "t.csv", sidecar="xmp")
    assert column(photos / "t.csv")["a.png"] == text
    assert values(photos / "a.png.xmp", "dc:description") == [text]


def test_the_cameras_filler_that_a_program_copies_into_the_sidecar_is_none(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "SONY DSC  "
    Image.new("L", (8, 8), 5).save(tmp_path / "a.jpg", exif=exif)
    run(tmp_path, sidecar="xmp")
    set_property(tmp_path / "a.jpg.xmp", "dc:description", ["SONY DSC"])
    run(tmp_path, sidecar="xmp")
    assert values(tmp_path / "a.jpg.xmp", "dc:description") == ["shade 5"]


def test_an_old_spreadsheet_saved_over_a_newer_table(photos, caplog):
    run(photos, out=(table := photos / "t.csv"))
    left_open = table.read_bytes()
    edit(table, "shade 90", "Granny")
    edit(table, "shade 10", "Rex")
    run(write_photos(photos, {"d.png": 4}), out=table)
    edit(table, "shade 4,", "Felix,")
    run(photos, out=table)
    table.write_bytes(left_open.replace(b"shade 10", b"A dog"))
    run(photos, out=table)
    assert list(column(table).values()) == ["Granny", "A dog", "shade 50", "Felix"]
    assert both(photos, "b.png") == ["A dog", "Rex"]
    assert "'A dog' or 'Rex'" in caplog.text and "is back" in caplog.text
    run(photos, out=table, overwrite=True)
    assert both(photos, "b.png") == ["A dog"] and put_aside(photos) == ["Rex"]


@pytest.mark.parametrize("kind", [None, "xmp", "txt"])
@pytest.mark.parametrize("text", ["Лето на даче", "Why 🎂?"])
def test_question_marks_replace_nothing(text, kind, photos, caplog):
    files = {"out": photos / "t.csv", "sidecar": kind, "keywords": True}
    run(photos, ShadeReader(keywords=("лето",)), **files)
    edit(photos / "t.csv", "shade 90", text)
    run(photos, **files)
    whole = (photos / "t.csv").read_text("utf-8-sig")
    (photos / "t.csv").write_bytes(whole.replace("🎂", "??").encode("ascii", "replace"))
    run(photos, idle := ShadeReader(), **files)
    assert (photos / "t.csv").read_text("utf-8-sig") == whole and not idle.started
    assert both(photos) == [text] and "is back" in caplog.text


@pytest.mark.parametrize("ignored", ["nothing", ".*"])
def test_the_models_old_text_file_is_not_a_persons_in_a_copy(ignored, photos, monkeypatch):
    run(photos, out=photos / "t.csv", sidecar="txt")
    edit(photos / "t.csv", "shade 90", "Granny")
    run(photos, out=photos / "t.csv")
    monkeypatch.setenv("KERAS_CAPTION_CACHE", str(photos.parent / "another cache"))
    copy = shutil.copytree(photos, photos.parent / "copy", ignore=shutil.ignore_patterns(ignored))
    run(copy, out=copy / "t.csv", sidecar="txt")
    assert both(copy) == ["Granny"] and (copy / "a.txt").read_text() == "Granny\n"
    assert list(column(copy / "t.csv", "written_by").values()) == ["person", "model", "model"]


@KINDS
@pytest.mark.parametrize("table", [None, "t.csv"])
def test_an_emptied_sidecar_rejects_the_caption(kind, table, photos):
    files = {"out": table and photos / table, "sidecar": kind}
    run(photos, **files)
    edit(sidecar(photos, kind), "shade 90", "")
    for _ in range(2):
        run(photos, idle := ShadeReader(), **files)
        assert not idle.started and "shade" not in sidecar(photos, kind).read_text()
    assert not table or column(photos / table)["a.png"] == ""


@KINDS
@pytest.mark.parametrize("newer_in", ["table", "sidecar"])
def test_a_newer_edit_outlasts_our_columns(kind, newer_in, photos):
    files = {"out": (table := photos / "t.csv"), "sidecar": kind}
    run(photos, **files)
    edit(table, "shade 90", "Older")
    run(photos, **files)
    edit(table if newer_in == "table" else sidecar(photos, kind), "Older", "Newer")
    save_rows(table, [row[:3] for row in csv_rows(table)])
    run(photos, **files)
    assert both(photos) == ["Newer"] and "Older" not in sidecar(photos, kind).read_text()
    assert list(column(table, "written_by").values()) == ["person", "model", "model"]


@KINDS
def test_edits_in_two_places_both_stay_until_one_is_copied(kind, photos, caplog):
    files = {"out": (table := photos / "t.csv"), "sidecar": kind}
    run(photos, **files)
    edit(table, "shade 90", "Granny")
    edit(sidecar(photos, kind), "shade 90", "Oma")
    run(photos, **files)
    assert column(table)["a.png"] == "Granny" and "Oma" in sidecar(photos, kind).read_text()
    assert "'Granny' or 'Oma'" in caplog.text
    edit(sidecar(photos, kind), "Oma", "Granny")
    run(photos, **files)
    assert both(photos) == ["Granny"] and put_aside(photos) == ["Oma"]


def test_a_program_that_puts_an_old_caption_back_replaces_nothing(photos):
    files = {"out": (table := photos / "t.csv"), "sidecar": "xmp"}
    run(photos, **files)
    for old, new in (("shade 90", "Granny"), ("Granny", "Oma")):
        edit(table, old, new)
        run(photos, **files)
    for old, expected in (("shade 90", ["Oma"]), ("Granny", ["Oma", "Granny"])):
        set_property(photos / "a.png.xmp", "dc:description", [old])
        run(photos, **files)
        assert both(photos) == expected


def test_a_row_can_go_back_to_an_earlier_text_and_be_deleted_for_a_new_one(photos):
    run(photos, out=(table := photos / "t.csv"))
    for old, new in (("shade 90", "Granny"), ("Granny", "Oma"), ("Oma", "Granny")):
        edit(table, old, new)
        run(photos, out=table)
        assert both(photos) == [new]
    save_rows(table, [row for row in csv_rows(table) if row[0] != "a.png"])
    run(photos, out=table)
    assert both(photos) == ["shade 90"] and put_aside(photos) == ["Granny", "Oma"]


def test_a_new_table_takes_a_sidecars_caption_without_a_warning(photos, caplog):
    run(photos, out=photos / "one.csv", sidecar="xmp")
    edit(photos / "a.png.xmp", "shade 90", "Granny")
    run(photos, out=photos / "two.csv")
    assert column(photos / "two.csv")["a.png"] == "Granny" and not caplog.text


def test_an_edit_in_a_table_without_stamps_says_what_it_replaces(photos, caplog):
    run(photos, out=(table := photos / "t.csv"))
    left_open = [row[:2] for row in csv_rows(table)]
    edit(table, "shade 90", "Granny")
    run(photos, out=table)
    left_open[1][1] = "Oma"
    save_rows(table, left_open)
    run(photos, out=table)
    assert "was replaced" in caplog.text and put_aside(photos) == ["Granny"]


def test_two_tables_of_one_folder_keep_their_own_captions(photos):
    run(photos, out=photos / "one.csv")
    edit(photos / "one.csv", "shade 90", "Granny")
    run(photos, out=photos / "one.csv")
    run(photos, ShadeReader("grey {}"), out=photos / "two.csv")
    assert list(column(photos / "two.csv").values()) == ["grey 90", "grey 10", "grey 50"]
    with pytest.raises(CaptionError, match="Several tables"):
        Library(photos)


@pytest.mark.parametrize("suffix", ["bmp", "tif"])
def test_two_scans_of_white_pages_are_different_photos(suffix, tmp_path):
    def scan(name, line):
        page = np.full((400, 300), 255, np.uint8)
        page[line] = 0
        Image.fromarray(page).save(tmp_path / f"{name}.{suffix}")

    scan("letter", 100)
    run(tmp_path, out=(table := tmp_path / "t.csv"))
    edit(table, "shade", "A letter")
    (tmp_path / f"letter.{suffix}").unlink()
    scan("bill", 101)
    run(tmp_path, out=table)
    assert column(table)[f"bill.{suffix}"].startswith("shade")


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_turning_a_photo_by_its_tag_gets_a_new_caption_and_rating_it_does_not(name, tmp_path):
    picture, exif = Image.new("L", (16, 16), 90), Image.Exif()
    picture.paste(10, (0, 8, 16, 16))
    asked = []
    for tag in (ExifTags.Base.Software, ExifTags.Base.Rating, ExifTags.Base.Orientation):
        exif[tag] = "A camera" if tag == ExifTags.Base.Software else 3
        picture.save(tmp_path / name, exif=exif)
        run(tmp_path, provider := ShadeReader(), out=tmp_path / "t.csv", sidecar="xmp")
        asked.append(provider.started)
    assert asked == [True, False, True]
    assert column(tmp_path / "t.csv")[name] == f"shade {provider.seen[0]}"


@pytest.mark.parametrize("suffix", ["webp", "heic", "avif", "dng"])
def test_other_formats_are_known_by_their_picture_too(suffix, tmp_path):
    pillow_heif.register_heif_opener()
    photo, other = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    for path, line in ((photo, 20), (other, 30)):
        picture = Image.new("RGB", (96, 64), "white")
        picture.paste("black", (0, line, 96, line + 2))
        path.write_bytes(dng_bytes(picture)) if suffix == "dng" else picture.save(path)
    first = fingerprint(photo)
    assert first != fingerprint(other)
    program("exiftool", "-overwrite_original", "-XMP:Description=Rex", "-EXIF:Artist=Eva", photo)
    assert fingerprint(photo) == first
    picture.getexif()[ExifTags.Base.Orientation] = 3
    before = fingerprint(other)
    if suffix == "dng":
        other.write_bytes(dng_bytes(picture, orientation=3))
    else:
        picture.save(other, exif=picture.getexif().tobytes())
    assert fingerprint(other) != before


@pytest.mark.parametrize("files", [{"out": "t.csv"}, {"sidecar": "txt"}, {"sidecar": "xmp"}])
def test_a_new_photo_gets_nothing_from_a_deleted_one_of_its_name(files, photos, monkeypatch):
    monkeypatch.chdir(photos)
    run(photos, **files)
    library = Library(photos)
    library.save("a.png", library.get("a.png").version, "Granny", ["Anna"])
    for path in photos.glob("a.*"):
        path.unlink()
    for table in photos.glob("t.csv"):
        save_rows(table, [row for row in csv_rows(table) if row[0] != "a.png"])
    run(write_photos(photos, {"a.png": 3}), **files)
    item = Library(photos).get("a.png")
    assert (item.caption, item.keywords, put_aside(photos)) == ("shade 3", (), ["Granny"])


def test_an_old_spreadsheets_edit_follows_a_photo_that_has_been_renumbered(photos):
    run(photos, out=(table := photos / "t.csv"))
    left_open = table.read_bytes()
    run(write_photos(photos, {"a.png": 10, "b.png": 90}), out=table)
    table.write_bytes(left_open.replace(b"shade 90", b"Granny"))
    run(photos, out=table)
    assert (both(photos, "a.png"), both(photos, "b.png")) == (["shade 10"], ["Granny"])
    assert len(csv_rows(table)) == 4


def test_a_spreadsheet_from_the_middle_of_a_run_deletes_no_caption_that_it_never_had(photos):
    run(photos, out=(table := photos / "t.csv"))
    left_open, library = csv_rows(table)[:2], Library(photos)
    library.save("b.png", library.get("b.png").version, "Rex")
    save_rows(table, left_open)
    run(photos, out=table)
    assert list(column(table).values()) == ["shade 90", "Rex", "shade 50"]


def test_names_that_become_the_same_question_marks_keep_their_rows(tmp_path):
    photos = write_photos(tmp_path, {"Лето.png": 1, "Зима.png": 2, "Река.png": 3})
    run(photos, out=(table := photos / "t.csv"))
    for shade in (1, 2, 3):
        edit(table, f"shade {shade}", f"Mine {shade}")
    run(photos, out=table)
    whole = csv_rows(table)
    table.write_bytes(table.read_text("utf-8-sig").encode("ascii", "replace"))
    run(photos, out=table)
    assert csv_rows(table) == whole


@KINDS
@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("A woman on a bench in Oslo.", ["Granny in the park", "A woman on a bench in Oslo."]),
        ("Granny in the park, 1974", ["Granny in the park, 1974"]),
    ],
)
def test_an_editor_that_still_showed_an_earlier_caption(typed, expected, kind, photos, caplog):
    files = {"out": (table := photos / "t.csv"), "sidecar": kind}
    run(photos, ShadeReader("A woman on a bench."), **files)
    edit(table, "A woman on a bench.", "Granny in the park")
    run(photos, **files)
    edit(sidecar(photos, kind), "Granny in the park", typed)
    run(photos, **files)
    assert both(photos) == expected
    assert ("both kept" if expected[1:] else "was replaced") in caplog.text


@pytest.mark.parametrize(("caption", "words"), [([], []), (["shade 90"], ["dog", "sea"])])
def test_a_program_that_saves_a_sidecar_unread_undoes_no_keywords(caption, words, photos):
    """darktable writes what its database has, and keeps the properties that it does not know."""
    files = {"out": (table := photos / "t.csv"), "sidecar": "xmp", "keywords": True}
    run(photos, ShadeReader(keywords=("dog", "sea")), **files)
    edit(table, "shade 90", "Granny")
    edit(table, "dog, sea", "dog, Rex")
    run(photos, **files)
    set_property(xmp := photos / "a.png.xmp", "dc:description", caption)
    set_property(xmp, "dc:subject", [*words, "Oslo"])
    for _ in range(2):
        run(photos, **files)
        assert both(photos) == ["Granny"] and column(table, "keywords")["a.png"] == "dog, Rex, Oslo"
        assert sorted(values(xmp, "dc:subject")) == ["Oslo", "Rex", "dog"]


def test_keywords_merge_both_ways(photos):
    files = {"out": (table := photos / "t.csv"), "sidecar": "xmp", "keywords": True}
    run(photos, ShadeReader(keywords=("dog", "beach", "sea")), **files)
    set_property(photos / "a.png.xmp", "dc:subject", ["dog", "beach", "Smith, John"])
    edit(table, "dog, beach", "dog, sand")
    run(photos, out=table)
    assert column(table, "keywords")["a.png"] == 'dog, sand, "Smith, John"'
    edit(table, "dog, sand", "sand")
    run(photos, **files)
    table.unlink()
    run(photos, ShadeReader(keywords=("dog", "beach", "sea")), **files)
    assert sorted(values(photos / "a.png.xmp", "dc:subject")) == ["Smith, John", "sand"]
    assert column(table, "keywords")["a.png"] == 'sand, "Smith, John"'
    edit(table, "sand, ", "")
    run(photos, **files)
    assert put_aside(photos) == ["sand"]


def test_a_keywords_column_that_comes_back_empty_removes_none(photos):
    files = {"out": (table := photos / "t.csv"), "sidecar": "xmp", "keywords": True}
    run(photos, ShadeReader(keywords=("dog",)), **files)
    save_rows(table, [row[:3] + row[4:] for row in csv_rows(table)])
    run(photos / "a.png", **files)
    run(photos, **files)
    assert list(column(table, "keywords").values()) == ["dog"] * 3


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("digiKam:TagsList", "People/Anna"),
        ("lr:hierarchicalSubject", "People|Anna"),
        ("MicrosoftPhoto:LastKeywordXMP", "People/Anna"),
        ("mediapro:CatalogSets", "People|Anna"),
    ],
)
def test_keywords_go_into_the_list_that_a_photo_manager_reads(name, tag, inside, tmp_path):
    (tagged := Xmp()).set(name, [tag])
    Image.new("L", (8, 8), 5).save(tmp_path / "a.jpg", xmp=tagged.content() if inside else b"")
    set_property(
        xmp := tmp_path / "a.jpg.xmp", *(("xmp:Rating", ["3"]) if inside else (name, [tag]))
    )
    files = {"out": tmp_path / "t.csv", "sidecar": "xmp", "keywords": True}
    run(tmp_path, ShadeReader(keywords=("dog", "AC/DC")), **files)
    assert values(xmp, name) == [tag, "dog", "AC/DC"]
    set_property(xmp, name, [tag, "AC/DC", "Rex"])  # as immich does, in one list only
    run(tmp_path, **files)
    assert column(tmp_path / "t.csv", "keywords")["a.jpg"] == "Anna, AC/DC, Rex"
    assert values(xmp, "dc:subject") == ["Anna", "AC/DC", "Rex"]


@pytest.mark.parametrize("files", [{"out": "t.csv"}, {"sidecar": "txt"}, {"sidecar": "xmp"}])
def test_another_model_fills_what_the_first_was_unsure_of(files, photos, monkeypatch):
    monkeypatch.chdir(photos)
    run(photos, **files, min_confidence=0.6)
    run(photos, same := ShadeReader(), **files, min_confidence=0.6)
    run(photos, other := ShadeReader(identity="other"), **files, min_confidence=0.6)
    run(photos, ShadeReader("big {}", has_confidence=False, identity="big"), **files)
    assert (same.seen, other.seen) == ([], [10, 50])
    assert [item.caption for item in Library(photos).items()] == ["shade 90", "big 10", "big 50"]


def test_text_files_keep_their_history_when_they_move_into_a_subfolder(tmp_path):
    run(write_photos(tmp_path, {"a.png": 1, "b.png": 2}), sidecar="txt")
    edit(tmp_path / "a.txt", "shade 1", "Granny")
    (tmp_path / "1974").mkdir()
    for path in tmp_path.glob("[ab].*"):
        path.rename(tmp_path / "1974" / path.name)
    assert run(tmp_path, sidecar="txt").kept == 2
    assert [item.author for item in Library(tmp_path).items()] == ["person", "model"]


def test_the_history_is_private_and_forgets_deleted_photos(photos):
    run(photos, out=photos / "t.csv", sidecar="txt")
    for name in ("b.png", "b.txt"):
        (photos / name).unlink()
    save_rows(photos / "t.csv", [row for row in csv_rows(photos / "t.csv") if row[0] != "b.png"])
    run(photos, out=photos / "t.csv", sidecar="txt")
    for path in [*photos.rglob(".keras-caption"), *photos.rglob(".keras-caption/*")]:
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    kept = "".join(path.read_text() for path in photos.glob(".keras-caption/*"))
    assert "shade 90" in kept and "shade 10" not in kept and str(photos) not in kept
