import io
import os
import re
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tensorflow as tf
from PIL import Image

from keras_caption.errors import CaptionError
from keras_caption.images.folders import find_images
from keras_caption.images.photos import is_one_photo, load_pixels, open_photo
from tests.data.sources import photo_bytes, write_files


def png_claiming(width, height):
    """A small PNG whose header states another size."""
    png = photo_bytes(format="PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def test_every_kind_of_photo_gives_the_same_pixels(tmp_path):
    data = photo_bytes(format="PNG")
    path = tmp_path / "really a PNG.JPG"
    path.write_bytes(data)
    image = Image.open(io.BytesIO(data))
    expected = np.asarray(image.resize((8, 8), Image.Resampling.BICUBIC))
    array = np.asarray(image)
    arrays = (array, array.astype(np.float32), array / 255, array.astype(int))
    tensors = map(tf.constant, (*arrays, data, str(path)))
    with path.open("rb") as file:
        files = (file, file, io.BytesIO(data), bytearray(data))
        for photo in (path, str(path), data, image, *files, *arrays, *tensors):
            assert is_one_photo(photo)
            np.testing.assert_array_equal(load_pixels(photo, 8), expected)


def test_batches_and_arrays_of_paths_are_several_photos():
    batch, paths = np.zeros((2, 4, 4, 3)), ["a.jpg", "b.jpg"]
    assert not any(map(is_one_photo, (batch, tf.constant(batch), paths, np.array(paths))))


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0.0, 1.0], [0, 1]), ([0.2, 1.04], [51, 255]), ([-9.5, 270.0], [0, 255])],
)
def test_the_range_of_floats_is_recognised(values, expected):
    assert np.asarray(open_photo(np.array([values])))[0, :, 0].tolist() == expected


def test_a_very_long_side_is_refused_from_the_header():
    for size in ((100_000_000, 1), (1, 100_000_000)):
        with pytest.raises(CaptionError, match="a side of more than 1,000,000"):
            open_photo(png_claiming(*size))


def test_a_pipe_named_as_a_photo_is_reported_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "z.jpg")
    with pytest.raises(CaptionError, match="z.jpg is a pipe"):
        open_photo(*find_images(tmp_path))


def test_heic_is_turned_once(tmp_path):
    pillow_heif.register_heif_opener()
    image = Image.new("RGB", (64, 32), "blue")
    image.paste("red", (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "a.heic", exif=exif.tobytes())
    photo = open_photo(tmp_path / "a.heic")
    assert photo.size == (32, 64)
    np.testing.assert_allclose(photo.getpixel((16, 8)), (255, 0, 0), atol=12)


@pytest.mark.parametrize("format", ["HEIF", "AVIF"])
def test_hdr_in_pq_has_its_white_and_its_colours(format):
    pillow_heif.register_heif_opener()
    # White, sRGB's red and a grey of 18%, at 203 cd/m² in BT.2020; then the brightest light.
    coded = np.array([[[148] * 3, [136, 83, 56], [106] * 3, [255] * 3]], np.uint8)
    image = Image.fromarray(coded).resize((64, 16), Image.Resampling.NEAREST)
    image.save(file := io.BytesIO(), format, quality=100, color_primaries=1)
    marked, count = re.subn(rb"nclx....", b"nclx\0\x09\0\x10", file.getvalue(), flags=re.DOTALL)
    assert count == 1
    photo = open_photo(marked)
    expected = [[248] * 3, [248, 0, 0], [118] * 3, [255] * 3]
    np.testing.assert_allclose(np.asarray(photo)[8, 8::16], expected, atol=25)
    np.testing.assert_array_equal(open_photo(photo), photo)


def test_48_megapixels_are_read():
    file = io.BytesIO()
    Image.new("L", (8000, 6000), 77).save(file, "JPEG")
    np.testing.assert_allclose(load_pixels(file.getvalue(), 4), 77, atol=1)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF"])
def test_a_cut_off_file_is_named(tmp_path, format):
    pillow_heif.register_heif_opener()
    data = photo_bytes(format=format, size=(64, 64))
    assert open_photo(data).size == (64, 64)
    (tmp_path / "cut.jpg").write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(CaptionError, match=r"cut\.jpg is .*damaged"):
        open_photo(tmp_path / "cut.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(CaptionError, match="more than 150 megapixels"):
        open_photo(png_claiming(side, side))


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        ("absent.jpg", "absent.jpg does not exist"),
        ("a\0.jpg", "cannot be a path.*x00"),
        ("a\ud800.jpg", "cannot be a path"),
        (".", "cannot be read"),
        (b"", "not an image"),
        (np.array([[-1.0, 0.9]]), "from -1 to 0.9.*before any preprocessing"),
        (np.array([[np.nan, 9]]), "from nan"),
        (np.array([[0, 4000]]), "from 0 to 4000"),
        (io.StringIO("text"), '"rb"'),
        (np.zeros((2, 4, 4, 3), np.uint8), r"\[2, 4, 4, 3\]"),
        (None, "got NoneType"),
    ],
)
def test_what_is_no_photo_is_explained(photo, message):
    with pytest.raises(CaptionError, match=message):
        open_photo(photo)


def test_finds_visible_images_once(tmp_path):
    wanted = ["a.JPG", "b.HIF", "b.heic", "deep/er/c.Tiff"]
    write_files(tmp_path, *wanted, "._a.JPG", ".cache/d.jpg", "__MACOSX/e.jpg", "notes.txt")
    write_files(tmp_path, "@eaDir/a.JPG/SYNOPHOTO_THUMB_S.jpg", "deep/#recycle/f.jpg")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_a_jpeg_is_decoded_no_larger_than_is_needed():
    assert open_photo(photo_bytes(size=(128, 64)), at_least=16).size == (32, 16)


@pytest.mark.parametrize("saving", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_that_lacks_only_its_end_marker_is_read(tmp_path, saving):
    for seed in (3, 7):
        pixels = np.random.default_rng(seed).integers(0, 256, (40, 56, 3), np.uint8)
        Image.fromarray(pixels).save(path := tmp_path / "a.jpg", **saving)
        whole = path.read_bytes()
        for missing in (1, 2):
            path.write_bytes(whole[:-missing])
            for photo, at_least in ((path, None), (whole[:-missing], 8)):
                assert open_photo(photo, at_least) == open_photo(whole, at_least)
        for missing in range(20, len(whole) // 3, 37):
            with pytest.raises(CaptionError, match="cut off"):
                open_photo(whole[:-missing])
