import ast
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from keras_caption.images import pixels
from keras_caption.images.pixels import square_pixels, upright_rgb

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8))


def reopened(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return Image.open(file)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_turns_once_as_pillow_does(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = upright_rgb(reopened(NOISE, format, exif=exif))
    expected = ImageOps.exif_transpose(reopened(NOISE, format, exif=exif))
    assert upright.size == ((6, 10) if 5 <= orientation <= 8 else (10, 6))
    np.testing.assert_array_equal(upright, expected)
    np.testing.assert_array_equal(upright_rgb(upright), expected)


@pytest.mark.parametrize(
    ("mode", "colour", "format", "expected"),
    [
        ("1", 1, "PNG", (255, 255, 255)),
        ("L", 90, "PNG", (90, 90, 90)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 128), "PNG", (255, 127, 127)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("I;16", 90 * 257, "PNG", (90, 90, 90)),
        ("I;16B", 90 * 257, "TIFF", (90, 90, 90)),
        ("I", 90 * 257, "TIFF", (90, 90, 90)),
        ("F", 0.2, "TIFF", (51, 51, 51)),
        ("P", (10, 200, 30), "GIF", (10, 200, 30)),
    ],
)
def test_every_mode_keeps_its_colour(mode, colour, format, expected):
    image = upright_rgb(reopened(Image.new(mode, (8, 8), colour), format))
    assert image.mode == "RGB"
    np.testing.assert_allclose(image.getpixel((3, 3)), expected, atol=1)


def test_a_transparent_palette_entry_is_white():
    image = reopened(Image.new("P", (4, 4), (9, 9, 9)), "PNG", transparency=0)
    assert upright_rgb(image).getpixel((0, 0)) == (255, 255, 255)


def test_an_animation_gives_its_first_frame():
    red, blue = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    image = reopened(red, "GIF", save_all=True, append_images=[blue])
    assert upright_rgb(image).getpixel((0, 0)) == (255, 0, 0)


def test_squashing_crops_nothing():
    wide = Image.new("RGB", (400, 20), "blue")
    wide.paste("red", (0, 0, 100, 20))
    square = square_pixels(wide, 16)
    assert (square.shape, square.dtype) == ((16, 16, 3), np.uint8)
    assert (square[:, 0] == (255, 0, 0)).all() and (square[:, -1] == (0, 0, 255)).all()


def test_the_source_stands_alone():
    nodes = list(ast.walk(ast.parse(Path(pixels.__file__).read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {node.names[0].name for node in nodes if isinstance(node, ast.Import)}
    assert modules - sys.stdlib_module_names == {"numpy", "PIL"}


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"garbage garbage", b"II*\0", b"II*\0\x08\0\0\0\xff\xff"])
def test_malformed_exif_costs_no_photo(format, exif):
    assert upright_rgb(reopened(NOISE, format, exif=b"Exif\0\0" + exif)).size == NOISE.size
