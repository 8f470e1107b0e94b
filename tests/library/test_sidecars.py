import json
import os
import re
import shlex
import tempfile
import time
from pathlib import Path

import pytest
from PIL import ExifTags, Image

from keras_caption.errors import CaptionError
from keras_caption.metadata.xmp import Xmp
from tests.library.stand_in import (
    ShadeReader,
    column,
    csv_rows,
    edit,
    program,
    put_aside,
    run,
    write_photos,
)

ALT_TEXT = "Iptc4xmpCore:AltTextAccessibility"
EDITED = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- a note -->
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"
  xmp:Label="two&#xA;lines" xmlns:tiff="http://ns.adobe.com/tiff/1.0/"
  tiff:ImageDescription="OLYMPUS DIGITAL CAMERA   "/>
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:subject><rdf:Bag><rdf:li>Zürich</rdf:li></rdf:Bag></dc:subject>{}
</rdf:Description></rdf:RDF></x:xmpmeta>
<?xpacket end="w"?>"""
DESCRIBED = EDITED.format(
    '<dc:description><rdf:Alt><rdf:li xml:lang="de">Oma</rdf:li>'
    '<rdf:li xml:lang="x-default">Granny</rdf:li></rdf:Alt></dc:description>'
)


def exiftool(*arguments):
    return program("exiftool", "-overwrite_original", *arguments)


def properties(path, *names):
    return [Xmp(path.read_bytes()).values(name) for name in names]


def test_text_files_are_written_only_where_no_caption_is(photos):
    (photos / "a.txt").write_text("Granny\nOma")
    (photos / "b.txt").write_text("\r\n", "utf-8-sig")
    before = [path.read_bytes() for path in photos.glob("*.png")]
    provider = ShadeReader()
    summary = run(photos, provider, prefix="sks,", sidecar="txt")
    assert (provider.seen, summary.sidecars_written, summary.kept) == ([10, 50], 2, 1)
    assert (photos / "a.txt").read_text() == "Granny\nOma"
    assert (photos / "été" / "c.txt").read_bytes() == b"sks, shade 50\n"
    run(photos, prefix="new: ", min_confidence=0.2, sidecar="txt", overwrite=True)
    texts = [(photos / name).read_text() for name in ("a.txt", "b.txt")]
    assert texts == ["new: shade 90\n", "sks, shade 10\n"]
    assert [path.read_bytes() for path in photos.glob("*.png")] == before


@pytest.mark.slow
def test_exiftool_reads_the_caption_and_all_that_was_there(photos):
    (photos / "a.png.xmp").write_text(DESCRIBED, "utf-8")
    (photos / "b.xmp").write_text(EDITED.format(""), "utf-8")
    text = 'un café <b> & "熊"'
    assert run(photos, ShadeReader(text), sidecar="xmp").sidecars_written == 2
    assert (photos / "a.png.xmp").read_text("utf-8") == DESCRIBED
    run(photos, ShadeReader(text), sidecar="xmp", overwrite=True)
    files = [photos / "a.png.xmp", photos / "b.xmp", photos / "été" / "c.jpg.xmp"]
    assert sorted(photos.rglob("*.xmp")) == files
    found = json.loads(
        program("exiftool", "-json", "-G1", "-XMP:all", "-validate", "-warning", *files)
    )
    for tags in found:
        assert tags["XMP-dc:Description"] == tags["XMP-tiff:ImageDescription"] == text
        assert tags["ExifTool:Validate"] == "OK"
    for tags in found[:2]:
        kept = [tags[name] for name in ("XMP-xmp:Rating", "XMP-xmp:Label", "XMP-dc:Subject")]
        assert kept == [4, "two\nlines", "Zürich"]
    assert found[0]["XMP-dc:Description-de"] == "Oma"
    merged = files[0].read_text("utf-8")
    assert merged.index("x-default", merged.index("<dc:description")) < merged.index("Oma")
    assert "<!-- a note -->" in merged
    assert '<?xpacket end="w"?>' in merged


@pytest.mark.slow
def test_a_caption_inside_the_photo_is_not_hidden(tmp_path):
    photos = write_photos(tmp_path, {"iptc.jpg": 1, "xmp.png": 2, "comment.jpg": 3})
    for name, description in (("exif.jpg", "Granny"), ("camera.jpg", "SONY DSC")):
        exif = Image.Exif()
        exif[ExifTags.Base.ImageDescription] = description
        Image.new("L", (8, 8)).save(photos / name, exif=exif)
    edits = ("-IPTC:Caption-Abstract=Granny", photos / "iptc.jpg", "-execute")
    edits += ("-UserComment=Großmutter 祖母", photos / "comment.jpg", "-execute")
    exiftool(*edits, "-XMP-dc:Description=Granny", photos / "xmp.png")
    assert run(photos, sidecar="xmp", out=photos / "t.csv").kept == 4
    captions = ["Großmutter 祖母", "Granny", "Granny", "Granny", "shade 0"]
    assert list(column(photos / "t.csv").values()) == captions
    assert [path.name for path in photos.glob("*.xmp")] == ["camera.jpg.xmp"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_bad_sidecar_costs_only_itself(overwrite, photos):
    (photos / "a.png.xmp").write_text(DESCRIBED[:300], "utf-8")
    os.mkfifo(photos / "b.png.xmp")
    summary = run(photos, out=photos / "t.csv", sidecar="xmp", overwrite=overwrite)
    assert "not valid XMP" in summary.problems[photos / "a.png"]
    assert "not an ordinary file" in summary.problems[photos / "b.png"]
    assert (photos / "a.png.xmp").read_text("utf-8") == DESCRIBED[:300]
    assert (summary.sidecars_written, len(csv_rows(photos / "t.csv"))) == (1, 4)


def test_two_photos_do_not_share_a_text_file(photos):
    summary = run(write_photos(photos, {"a.bmp": 1}), sidecar="txt", overwrite=True)
    assert "is that of a.bmp" in summary.problems[photos / "a.png"]
    assert (photos / "a.txt").read_text() == "shade 1\n"


def test_a_sidecar_that_leads_to_an_input_is_not_written(photos):
    run(photos, out=photos / "t.csv")
    (photos / "a.txt").symlink_to(photos / "t.csv")
    edit(photos / "t.csv", "a.png,", "gone.png,")
    summary = run(
        write_photos(photos, {"a.png": 1}), out=photos / "t.csv", sidecar="txt", overwrite=True
    )
    assert "is an input" in summary.problems[photos / "a.png"]
    assert column(photos / "t.csv")["b.png"] == "shade 10"


def test_a_caption_written_during_the_run_stays(photos):
    provider = ShadeReader(meanwhile=lambda: (photos / "b.txt").write_text("Granny"))
    assert run(photos, provider, sidecar="txt").sidecars_written == 2
    assert (photos / "b.txt").read_text() == "Granny"


def test_overwrite_says_what_it_replaced_and_where_that_is(photos, caplog):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "Rex"
    Image.new("L", (8, 8)).save(photos / "d.jpg", exif=exif)
    run(photos, sidecar="xmp")
    edit(photos / "a.png.xmp", "shade 90", "Granny")
    run(photos, sidecar="xmp", prefix="new", overwrite=True)
    assert put_aside(photos) == ["Granny", "Rex"]
    assert "a.png, " in caplog.text and "d.jpg. `keras-caption history`" in caplog.text
    assert run(photos, sidecar="xmp").sidecars_written == 0
    assert properties(photos / "d.jpg.xmp", "dc:description") == [["new shade 0"]]


def test_what_is_taken_for_filler_can_be_got_back(photos, caplog):
    (photos / "b.xmp").write_text(EDITED.format(""), "utf-8")
    run(photos, sidecar="xmp")
    assert put_aside(photos) == ["OLYMPUS DIGITAL CAMERA"] and not caplog.records


def test_a_folder_that_takes_no_sidecars_costs_only_itself(photos, monkeypatch, caplog):
    bundle = write_photos(photos / "My.photoslibrary", {"x.png": 1, "y.png": 2})
    temporary_file = tempfile.TemporaryFile

    def refuse_one(dir):
        if dir == photos:
            raise PermissionError(13, "Permission denied")
        return temporary_file(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse_one)
    summary = run([photos, bundle], provider := ShadeReader(), sidecar="xmp")
    assert (provider.seen, len(summary.problems), len(caplog.records)) == ([50], 4, 2)
    assert list(photos.rglob("*.xmp")) == [photos / "été" / "c.jpg.xmp"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write another user's file")
def test_a_merge_keeps_the_owner(photos):
    (photos / "b.xmp").write_text(EDITED.format(""), "utf-8")
    os.chown(photos / "b.xmp", 1234, 5678)
    assert run(photos / "b.png", sidecar="xmp").sidecars_written == 1
    assert ((photos / "b.xmp").stat().st_uid, (photos / "b.xmp").stat().st_gid) == (1234, 5678)


def test_a_partial_file_that_may_be_another_runs_stays(photos):
    live = photos / ".partial-0123abcd.xmp"
    live.touch()
    os.utime(live, (time.time() + 60,) * 2)
    run(photos, sidecar="xmp")
    assert live.exists()


def test_keywords_join_a_persons_own_and_fill_in_later(photos):
    files = {"out": photos / "t.csv", "sidecar": "xmp"}
    sidecar = photos / "a.png.xmp"
    sidecar.write_text(DESCRIBED, "utf-8")
    run(photos, **files)
    provider = ShadeReader(keywords=("zürich", "dog", "beach"))
    assert run(photos, provider, **files, keywords=True).keywords_added == 3
    assert list(column(photos / "t.csv").values()) == ["Granny", "shade 10", "shade 50"]
    assert column(photos / "t.csv", "keywords")["a.png"] == "Zürich, dog, beach"
    assert properties(sidecar, "dc:subject") == [["Zürich", "dog", "beach"]]
    edit(sidecar, "<rdf:li>dog</rdf:li>", "<rdf:li>Rex</rdf:li>")
    edit(photos / "t.csv", "dog, beach", "dog, sand")
    run(photos, idle := ShadeReader(), **files, keywords=True)
    assert not idle.started
    assert properties(sidecar, "dc:subject") == [["Zürich", "Rex", "sand"]]
    run(write_photos(photos, {"b.png": 11}), ShadeReader(keywords=()), **files, keywords=True)
    assert properties(photos / "b.png.xmp", "dc:subject") == [[]]
    assert run(photos, idle, **files, keywords=True).kept == 3 and not idle.started


def test_a_keyword_typed_into_the_table_outlasts_the_table(photos):
    files = {"out": photos / "t.csv", "sidecar": "xmp", "keywords": True}
    run(photos, ShadeReader(keywords=("cat",)), **files)
    edit(photos / "t.csv", ",cat,", ',"cat, Felix",', times=3)
    run(photos, ShadeReader(), **files)
    (photos / "t.csv").unlink()
    run(photos, ShadeReader(keywords=("pet",)), **files)
    assert properties(photos / "a.png.xmp", "dc:subject") == [["Felix", "pet"]]


def test_a_sidecar_that_was_there_hides_no_keyword_or_alt_text_of_the_photo(tmp_path):
    inside, beside = Xmp(), Xmp()
    inside.set("dc:subject", ["Felix"])
    inside.set(ALT_TEXT, ["Mine"])
    beside.set("xmp:Rating", ["3"])
    Image.new("L", (8, 6), 5).save(tmp_path / "a.jpg", xmp=inside.content())
    (tmp_path / "a.jpg.xmp").write_bytes(beside.content())
    run(tmp_path, ShadeReader(keywords=("cat",)), sidecar="xmp", keywords=True, alt_text=True)
    assert properties(tmp_path / "a.jpg.xmp", "dc:subject", ALT_TEXT) == [["Felix", "cat"], []]


def test_a_model_without_names_gets_a_message(photos):
    with pytest.raises(CaptionError, match="no names.*--model general"):
        run(photos, sidecar="xmp", keywords=True)
    assert not list(photos.rglob("*.xmp"))


def test_alt_text_follows_the_caption_unless_a_person_wrote_it(photos):
    files = {"out": photos / "t.csv", "sidecar": "xmp"}
    run(photos, **files, alt_text=True)
    xmp = Xmp((photos / "b.png.xmp").read_bytes())
    xmp.set(ALT_TEXT, ["Mine"])
    (photos / "b.png.xmp").write_bytes(xmp.content())
    edit(photos / "t.csv", "shade", "grey", times=2)
    run(photos, **files)
    found = [properties(photos / f"{name}.png.xmp", ALT_TEXT) for name in "ab"]
    assert found == [[["grey 90"]], [["Mine"]]]


def test_a_raw_file_and_its_jpeg(tmp_path):
    photos = write_photos(tmp_path, {"a.jpg": 5})
    Image.new("L", (8, 6), 5).save(photos / "a.NEF", "TIFF")
    for options in ({"sidecar": "xmp", "lightroom": True}, {"sidecar": "xmp"}, {"sidecar": "txt"}):
        assert not run(photos, **options).problems
    names = sorted(path.name for path in photos.glob("a.*"))
    assert names == ["a.NEF", "a.jpg", "a.jpg.xmp", "a.txt", "a.xmp"]


@pytest.mark.slow
def test_the_manuals_exiftool_command_copies_sidecars_into_photos(photos, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "library.md").read_text("utf-8")
    command = re.search(r"^exiftool .*?photos/$", manual, re.MULTILINE | re.DOTALL)[0]
    files = {"out": photos / "t.csv", "sidecar": "xmp", "keywords": True, "alt_text": True}
    run(photos, ShadeReader(keywords=("dog", "beach")), **files)
    monkeypatch.chdir(photos.parent)
    program(*shlex.split(command.replace("\\\n", "")))
    tags = ("-Description", "-AltTextAccessibility", "-Subject")
    (found,) = json.loads(program("exiftool", "-json", *tags, photos / "été" / "c.jpg"))
    assert list(found.values())[1:] == ["shade 50", "shade 50", ["dog", "beach"]]
    edit(photos / "t.csv", "shade 50", "Granny")
    run(photos, idle := ShadeReader(), **files)
    assert not idle.started
    assert list(column(photos / "t.csv", "written_by").values()) == ["model", "model", "person"]
    assert column(photos / "t.csv")["été/c.jpg"] == "Granny"


@pytest.mark.slow
def test_darktable_still_sees_what_the_photo_holds(tmp_path):
    photos = tmp_path / "photos"
    photos.mkdir()
    Image.new("RGB", (64, 48), "grey").save(photo := photos / "a.jpg")
    tags = ("-XMP:Rating=4", "-IPTC:Keywords=Rex", "-IPTC:Keywords=Oslo", "-XMP:Title=Summer")
    exiftool(*tags, "-EXIF:Artist=Åse", "-EXIF:Copyright=Åse 2020", photo)
    run(photos, ShadeReader("A dog.", keywords=("dog",)), sidecar="xmp", keywords=True)
    folders = (f"--{name}dir" for name in ("config", "cache"))
    core = [each for option in folders for each in (option, tmp_path / "darktable")]
    program("darktable-cli", photo, tmp_path / "out.jpg", "--core", "--disable-opencl", *core)
    (found,) = json.loads(program("exiftool", "-json", "-XMP:all", tmp_path / "out.jpg"))
    names = ("Rating", "Title", "Creator", "Rights", "Description")
    assert [found.get(name) for name in names] == [4, "Summer", "Åse", "Åse 2020", "A dog."]
    assert sorted(found["Subject"]) == ["Oslo", "Rex", "dog"]


def test_a_sidecar_of_version_1_gets_what_it_was_hiding(library_v1):
    exif = Image.Exif()
    exif[ExifTags.Base.Rating] = 4
    Image.open(library_v1 / "a.png").save(library_v1 / "a.png", exif=exif)
    before = (library_v1 / "c.png.xmp").read_bytes()
    run(library_v1, sidecar="xmp", prefix="new")
    found = properties(library_v1 / "a.png.xmp", "xmp:Rating", "dc:description")
    assert found == [["4"], ["shade 90"]]
    assert (library_v1 / "c.png.xmp").read_bytes() == before


def test_every_run_shows_an_edit_of_a_text_file_that_we_wrote(photos):
    run(photos / "a.png", sidecar="txt")
    edit(photos / "a.txt", "shade 90", "Granny")
    (photos / "b.txt").write_text("0 0.5 0.5 0.2 0.2")
    run(photos, out=photos / "t.csv")
    assert list(column(photos / "t.csv").values())[:2] == ["Granny", "shade 10"]
