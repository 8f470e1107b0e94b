import numpy as np
import pytest
from PIL import Image, ImageOps

from keras_caption.errors import CaptionError
from keras_caption.images.photos import open_photo
from tests.images.raws import dng_bytes


def corner(size=(96, 64), colour="red"):
    image = Image.new("RGB", size, "white")
    image.paste(colour, (0, 0, size[0] // 2, size[1] // 2))
    return image


def distance(one, other):
    return np.abs(np.asarray(one, int) - np.asarray(other, int)).mean()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_preview_is_turned_as_a_jpeg_would_be(orientation, tmp_path):
    (path := tmp_path / "a.DNG").write_bytes(dng_bytes(corner(), orientation))
    expected = corner()
    expected.getexif()[0x0112] = orientation
    for photo in (path, path.read_bytes()):
        assert distance(open_photo(photo), ImageOps.exif_transpose(expected)) < 3


def test_a_preview_that_is_upright_already_is_not_turned_again():
    assert distance(open_photo(dng_bytes(corner((64, 96)), 6)), corner((64, 96))) < 3


def test_without_a_preview_the_sensor_is_developed_upright():
    pixels = np.asarray(open_photo(dng_bytes(orientation=6)))
    assert pixels.shape == (48, 32, 3)
    assert pixels[:8].mean() > 2 * pixels[-8:].mean()


def test_the_jpeg_beside_it_stands_in_only_if_it_shows_the_same(tmp_path):
    raw, jpeg = tmp_path / "a.nef", tmp_path / "a.JPG"
    raw.write_bytes(dng_bytes(corner()))
    corner((192, 128)).save(jpeg)
    np.testing.assert_array_equal(open_photo(raw), open_photo(jpeg))
    corner((192, 128), "blue").save(jpeg)
    assert distance(open_photo(raw), corner()) < 3
    jpeg.write_text("damaged")
    assert distance(open_photo(raw), corner()) < 3


def test_a_tiff_under_a_raw_name_is_read(tmp_path):
    corner().save(tmp_path / "a.nef", "TIFF")
    np.testing.assert_array_equal(open_photo(tmp_path / "a.nef"), corner())


@pytest.mark.parametrize("length", [0, 5, 3000])
def test_a_cut_off_raw_file_is_named(length, tmp_path):
    (tmp_path / "a.cr3").write_bytes(dng_bytes(corner())[:length])
    with pytest.raises(CaptionError, match=r"a\.cr3 is .*damaged"):
        open_photo(tmp_path / "a.cr3")
