import pytest
from PIL import ExifTags, Image

from keras_caption.errors import CaptionError
from tests.data.sources import captions_of, read_folder

XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:description="A wet dog"/>
</rdf:RDF></x:xmpmeta>"""


def save_described(path, description):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = description
    Image.new("RGB", (8, 8)).save(path, exif=exif)


def takeout(title, description):
    return {"title": title, "description": description, "photoTakenTime": {"formatted": "1 May"}}


def test_captions_that_people_keep_with_their_photos(tmp_path, caplog):
    save_described(tmp_path / "exif.jpg", "Two girls")
    save_described(tmp_path / "camera.jpg", "OLYMPUS DIGITAL CAMERA")
    files = {
        "a.jpg.xmp": XMP,
        "b.jpg.json": takeout("b.jpg", "A cat"),
        "b.jpg(1).json": takeout("b.jpg", "Another cat"),
        "c.jpg.supplemental-metadata.json": takeout("c.jpg", "A cow"),
        "d.jpg.supplemental-metada.json": takeout("d.jpg", ""),
        "film.mp4.json": takeout("film.mp4", "A film"),
    }
    photos = ["a.jpg", "b.jpg", "b(1).jpg", "c.jpg", "d.jpg"]
    examples, skipped = read_folder(tmp_path, photos, files)
    assert captions_of(examples) == {
        "a.jpg": ["A wet dog"],
        "b.jpg": ["A cat"],
        "b(1).jpg": ["Another cat"],
        "c.jpg": ["A cow"],
        "exif.jpg": ["Two girls"],
    }
    assert [item.source for item in skipped] == ["camera.jpg", "d.jpg"] and not caplog.records
    assert read_folder(tmp_path, [], {}, caption_column="description")[0] == examples


def test_metadata_is_asked_about_only_if_it_covers_more_than_a_table(tmp_path):
    save_described(tmp_path / "b.jpg", "Two girls")
    files = {"a.csv": "image,caption\na.jpg,A dog\n"}
    assert captions_of(read_folder(tmp_path, ["a.jpg"], files)[0]) == {"a.jpg": ["A dog"]}
    save_described(tmp_path / "c.jpg", "A cow")
    with pytest.raises(CaptionError, match="(?s)--files a.csv.*column embedded.description"):
        read_folder(tmp_path, [], {})
    assert len(read_folder(tmp_path, [], {}, caption_column="embedded.description")[0]) == 2


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("A dog.\n\n**Details:**\n- Fur: wet\n\nIt is calm.", 1),
        ("A dog runs. It is wet.\n\nThe sky is grey.", 1),
        ("A dog on grass\n* wet fur\n* red ball", 1),
        ("A wet dog runs along the beach with a red ball, as the sun\ngoes down.", 1),
        ("A dog runs. It is wet.\nA pup plays.", 2),
        ("A dog runs.\n\nA pup plays.", 2),
        ("- A dog\n- A pup", 2),
    ],
)
def test_paragraphs_are_one_caption_and_an_option_overrules(tmp_path, caplog, text, count):
    def captions(**options):
        return read_folder(tmp_path, ["a.jpg"], {"a.txt": text}, **options)[0][0].captions

    with caplog.at_level("INFO", "keras_caption"):
        assert len(captions()) == count and "--text-files" in caplog.text
    assert captions(text_files="whole", wrappers="keep") == (" ".join(text.split()),)
    assert captions(text_files="lines", wrappers="keep") == tuple(filter(None, text.split("\n")))


@pytest.mark.parametrize(
    "files", [{"a.txt": "A dog"}, {"x.csv": "image,caption\na,A dog"}], ids=list
)
def test_a_raw_file_gives_way_to_its_jpeg(tmp_path, files):
    (example,), skipped = read_folder(tmp_path, ["a.jpg", "a.NEF"], files)
    assert example.path.endswith("a.jpg") and not skipped
