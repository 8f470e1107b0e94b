import io

import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image

from keras_caption.errors import CaptionError
from keras_caption.visualization.attention import AttentionPicture

BLUE = (0, 0, 255)


def picture(word="dog", size=(400, 200), hard=False):
    attention = np.zeros((1, 4, 7))
    attention[0, 1, 5] = 1
    return AttentionPicture(Image.new("RGB", size, BLUE), [word], attention, "", hard)


def pixels(shown):
    return np.asarray(shown.render()).astype(int)


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("size", [(400, 200), (200, 300)])
def test_the_attended_cell_lights_up_in_the_photos_own_shape(size, hard):
    sheet = pixels(picture("", size, hard))
    rows, columns = np.nonzero((sheet == BLUE).all(axis=-1))
    height, width = np.ptp(rows) + 1, np.ptp(columns) + 1
    assert width / height == pytest.approx(size[0] / size[1], rel=0.02)
    right = sheet.shape[1] - columns.min()
    panel = sheet[rows.min() : rows.max() + 1, right - width : right].sum(axis=-1)
    light = (panel - panel.min()) / np.ptp(panel)
    y, x = np.nonzero(light > 0.9)
    assert (y.mean() / height, x.mean() / width) == pytest.approx((1.5 / 4, 5.5 / 7), abs=0.02)
    half_lit = ((light > 0.1) & (light < 0.9)).sum()
    assert (half_lit < len(y)) == hard


def test_labels_are_stripped_literal_text():
    assert np.array_equal(pixels(picture(" dog")), pixels(picture("dog")))
    assert not np.array_equal(pixels(picture(r"$\frac{$")), pixels(picture("")))


@pytest.mark.parametrize("letters", ["жд", "कग", "狗猫"])
def test_other_scripts_are_not_drawn_as_boxes(letters):
    if not any(FT2Font(f).get_char_index(ord(letters[0])) for f in font_manager.findSystemFonts()):
        pytest.skip("no installed font has this script")
    assert not np.array_equal(pixels(picture(letters[0])), pixels(picture(letters[1])))


@pytest.mark.parametrize(
    ("size", "count"), [((1, 900), 2), ((900, 1), 2), ((9, 9), 0), ((9, 9), 23)]
)
def test_odd_photos_and_captions_render(size, count):
    words = ["long\n" * 9] * count
    shown = AttentionPicture(Image.new("L", size), words, np.zeros((count, 7, 7)), "".join(words))
    assert Image.open(io.BytesIO(shown._repr_png_())).size == shown.render().size


@pytest.mark.parametrize(("name", "kind"), [("new/a.png", "PNG"), ("a.JPG", "JPEG")])
def test_save(tmp_path, name, kind):
    picture().save(tmp_path / name)
    with Image.open(tmp_path / name) as saved:
        assert saved.format == kind


def test_mistakes_are_explained(tmp_path):
    with pytest.raises(CaptionError, match="End the name in .png"):
        picture().save(tmp_path / "picture.txt")
    with pytest.raises(CaptionError, match="one grid for each word"):
        AttentionPicture(Image.new("RGB", (9, 9)), ["a", "dog"], np.ones((3, 7, 7)), "a dog")
