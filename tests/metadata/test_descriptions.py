import json
import struct

import pytest
from PIL import ExifTags, Image, PngImagePlugin

from keras_caption.metadata.descriptions import is_caption, persons_caption
from keras_caption.metadata.embedded import Embedded
from tests.library.stand_in import edit, run, write_photos

FILLERS = (
    *("OLYMPUS DIGITAL CAMERA   ", "SONY DSC", "Digital Camera", "KODAK Digital Still Camera"),
    *(
        "SAMSUNG CAMERA PICTURES",
        "<Digimax i5, Samsung #1>",
        "VLUU L100, M100 / Samsung L100, M100",
    ),
    *("_cuva", "smart", "oznorWO", "sdr_HDRB", "fbthdr", "Exif_JPEG_420", "DCIM\\100GOPRO\\G1.JPG"),
    *("My beautiful picture", "CameraID=0.FrameCount=12.profileID=2", '{"shape": [32, 32, 3]}'),
    *("filter: 0; fileterIntensity: 0.0; filterMask: 0;", "Processed with VSCO with c1 preset"),
    *("ImageJ=1.53c\nunit=cm\nmin=0", "IMG_1234", "DSC01234.JPG", "\0\0\0", "   ", "..."),
    *("EASTMAN KODAK COMPANY", "SONY DSC SONY DSC", "Canon PowerShot A70", "Exif JPEG"),
    "a red square\nNegative prompt: text\nSteps: 20, Sampler: Euler a, CFG scale: 7, Seed: 1",
    '{"3": {"class_type": "KSampler"}}',
)
CAPTIONS = (
    *("Granny", "dog", "sunset", "1987", "猫", "🎂", "My new digital camera"),
    *("Sony's headquarters", "Olympus 2019", "NYC2019", "Anna_and_Bob"),
    *("Left: Anna; middle: Bob; right: Carl", "E=mc2 on a blackboard", "Made with love", "<3 you"),
    *("A smart dog", "Canon in D, played by Eva", "Mt. Fuji", "Photo of Rex"),
    *("Our_wedding_in_2019", "<p>At the lake, 1974</p>", "Steps: 20, and she counted them all"),
)


def test_what_cameras_fill_in_is_no_caption():
    assert list(filter(is_caption, (*FILLERS, *CAPTIONS))) == list(CAPTIONS)


@pytest.mark.parametrize(
    "comment",
    [
        b"ASCII\0\0\0" + "Oma in Köln  ".encode(),
        b"UNICODE\0" + "Oma in Köln".encode("utf-16-le"),
        b"UNICODE\0" + "Oma in Köln".encode("utf-16-be"),
        bytes(8) + "Oma in Köln\0\0".encode("latin-1"),
    ],
)
@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.png"])
def test_a_comment_counts_where_the_description_is_filler(comment, name, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "SONY DSC"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = comment
    Image.new("RGB", (8, 8)).save(tmp_path / name, exif=exif.tobytes())
    assert persons_caption(tmp_path / name) == "Oma in Köln"


def test_a_raw_file_that_pillow_cannot_open_still_gives_its_metadata(tmp_path):
    exif = Image.Exif()
    exif.update({ExifTags.Base.ImageDescription: "Granny", ExifTags.Base.Artist: "Eva"})
    (tmp_path / "a.CR3").write_bytes(b"\0\0\0\x18ftypcrx CMT1" + exif.tobytes()[6:])
    assert persons_caption(tmp_path / "a.CR3") == "Granny"
    assert Embedded(tmp_path / "a.CR3").as_sidecar().values("dc:creator") == ["Eva"]


def test_each_of_takeouts_names_leads_to_its_own_photo(tmp_path):
    long = "PXL_20230405_123456789.PORTRAIT.ORIGINAL.jpg"
    names = {
        "a.jpg": "a.jpg.json",
        "a(1).jpg": "a.jpg(1).json",
        "b.jpg": "b.jpg.supplemental-metadata.json",
        "b(2).jpg": "b.jpg.supplemental-metadata(2).json",
        "c(1).jpg": "c(1).jpg.json",
        long: f"{long}.s.json",
        "d.jpg": "d.jpg.suppl.json",
        "e.JPG": "e.jpg.supplemental-metadata.json",
        f"{'f' * 47}.jpg": f"{'f' * 46}.json",
        f"{'f' * 47}(1).jpg": f"{'f' * 46}(1).json",
    }
    for photo, name in names.items():
        (tmp_path / name).write_text(json.dumps({"title": "f" * 60, "description": f"Of {photo}"}))
    assert [persons_caption(tmp_path / each) for each in names] == [f"Of {each}" for each in names]
    assert persons_caption(tmp_path / "b-edited.jpg") == "Of b.jpg"
    assert persons_caption(tmp_path / "a(3).jpg") is None
    assert persons_caption(tmp_path / f"{'f' * 46}g.jpg") is None


def test_the_models_sidecar_is_a_persons_only_once_it_is_changed(tmp_path):
    run(write_photos(tmp_path, {"a.png": 5}), sidecar="xmp")
    assert persons_caption(tmp_path / "a.png") is None
    edit(tmp_path / "a.png.xmp", "shade 5", "Granny")
    assert persons_caption(tmp_path / "a.png") == "Granny"


def test_damaged_files_give_no_caption_and_no_error(tmp_path):
    for name in ("a.jpg", "a.jpg.xmp", "a.jpg.json"):
        (tmp_path / name).write_bytes(b"[" * 5000)
    assert persons_caption(tmp_path / "a.jpg") is None


def test_a_pngs_own_description_counts(tmp_path):
    texts = PngImagePlugin.PngInfo()
    texts.add_text("Description", "Granny")
    Image.new("L", (8, 8)).save(tmp_path / "a.png", pnginfo=texts)
    assert persons_caption(tmp_path / "a.png") == "Granny"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Красный квадрат", "cp1251"),
        ("白纸上的绿色方块", "gbk"),
        ("À Noël", "cp1252"),
        ("熊", "utf-8"),
    ],
)
def test_iptc_text_in_an_older_encoding(text, encoding, tmp_path):
    datasets = {120: text, 25: text[-2:]}
    iptc = b"".join(
        b"\x1c\x02" + struct.pack(">BH", number, len(data := each.encode(encoding))) + data
        for number, each in datasets.items()
    )
    block = b"Photoshop 3.0\08BIM\x04\x04\0\0" + struct.pack(">I", len(iptc)) + iptc
    segment = b"\xff\xed" + struct.pack(">H", len(block) + 2) + block
    Image.new("L", (8, 8)).save(tmp_path / "a.jpg", extra=segment)
    assert persons_caption(tmp_path / "a.jpg") == text
    assert Embedded(tmp_path / "a.jpg").as_sidecar().values("dc:subject") == [text[-2:]]
