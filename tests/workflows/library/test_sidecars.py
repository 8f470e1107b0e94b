import json
import os
import shutil
import subprocess

import pytest
from PIL import ExifTags, Image

from keras_caption.errors import CaptionError
from tests.workflows.library.stand_in import ShadeReader, csv_rows, run, write_photos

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
    if not shutil.which("exiftool"):
        pytest.skip("exiftool is not on the PATH")
    return subprocess.check_output(["exiftool", *map(str, arguments)])


def test_text_files_are_written_only_where_no_caption_is(photos):
    (photos / "a.txt").write_text("Granny\nOma")
    (photos / "b.txt").write_text("\r\n", "utf-8-sig")
    before = [path.read_bytes() for path in photos.glob("*.png")]
    provider = ShadeReader()
    summary = run(photos, provider, prefix="sks,", sidecar="txt")
    assert (provider.seen, summary.sidecars_written, summary.sidecars_kept) == ([10, 50], 2, 1)
    assert (photos / "a.txt").read_text() == "Granny\nOma"
    assert (photos / "été" / "c.txt").read_bytes() == b"sks, shade 50\n"
    run(photos, prefix="new: ", min_confidence=0.2, sidecar="txt", overwrite=True)
    texts = [(photos / name).read_text() for name in ("a.txt", "b.txt")]
    assert texts == ["new: shade 90\n", "sks, shade 10\n"]
    assert [path.read_bytes() for path in photos.glob("*.png")] == before


def test_exiftool_reads_the_caption_and_all_that_was_there(photos):
    (photos / "a.png.xmp").write_text(DESCRIBED, "utf-8")
    (photos / "b.xmp").write_text(EDITED.format(""), "utf-8")
    text = 'un café <b> & "熊"'
    assert run(photos, ShadeReader(text), sidecar="xmp").sidecars_written == 2
    assert (photos / "a.png.xmp").read_text("utf-8") == DESCRIBED
    run(photos, ShadeReader(text), sidecar="xmp", overwrite=True)
    files = [photos / "a.png.xmp", photos / "b.xmp", photos / "été" / "c.jpg.xmp"]
    assert sorted(photos.rglob("*.xmp")) == files
    found = json.loads(exiftool("-json", "-G1", "-XMP:all", "-validate", "-warning", *files))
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


def test_a_caption_inside_the_photo_is_not_hidden(tmp_path):
    photos = write_photos(tmp_path, {"iptc.jpg": 1, "xmp.png": 2})
    for name, description in (("exif.jpg", "Granny"), ("camera.jpg", "SONY DSC")):
        exif = Image.Exif()
        exif[ExifTags.Base.ImageDescription] = description
        Image.new("L", (8, 8)).save(photos / name, exif=exif)
    edits = ("-IPTC:Caption-Abstract=Granny", photos / "iptc.jpg", "-execute")
    exiftool(*edits, "-XMP-dc:Description=Granny", photos / "xmp.png")
    assert run(photos, sidecar="xmp").sidecars_kept == 3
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


def test_a_sidecar_that_leads_to_a_photo_is_refused_before_the_work(photos):
    (photos / "a.txt").symlink_to(photos / "b.png")
    provider = ShadeReader()
    with pytest.raises(CaptionError, match="is an input"):
        run(photos, provider, sidecar="txt", overwrite=True)
    assert not provider.started


def test_a_caption_written_during_the_run_stays(photos):
    class Slow(ShadeReader):
        def start(self, photo_count):
            (photos / "b.txt").write_text("Granny")
            return self.pace

    assert run(photos, Slow(), sidecar="txt").sidecars_written == 2
    assert (photos / "b.txt").read_text() == "Granny"
