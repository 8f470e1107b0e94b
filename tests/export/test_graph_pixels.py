import struct

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_caption.export.graph_pixels import square_pixels
from keras_caption.images.photos import load_pixels
from tests.export.photos import encoded, exif, patches

SIZE = 48
RGBA = patches()
RGB = RGBA.convert("RGB")
PALETTE = RGB.quantize(32)
FRAMES = {"save_all": True, "append_images": [RGBA.rotate(40)]}
PHOTOS = {
    "jpeg": encoded(RGB, "JPEG"),
    "progressive jpeg": encoded(RGB, "JPEG", progressive=True),
    "grey jpeg": encoded(RGB.convert("L"), "JPEG"),
    "cmyk jpeg": encoded(RGB.convert("CMYK"), "JPEG"),
    "png with alpha": encoded(RGBA, "PNG"),
    "grey png with alpha": encoded(RGBA.convert("LA"), "PNG"),
    "palette png": encoded(PALETTE, "PNG"),
    "transparent palette png": encoded(PALETTE, "PNG", transparency=2),
    "colour key png": encoded(Image.new("RGB", (9, 9), "red"), "PNG", transparency=(255, 0, 0)),
    "1-bit png": encoded(RGB.convert("1"), "PNG"),
    "16-bit png": encoded(Image.fromarray(np.uint16(RGB)[:, :, 0] * 257), "PNG"),
    "gif": encoded(PALETTE, "GIF"),
    "transparent gif": encoded(PALETTE, "GIF", transparency=2, loop=0, comment=b"!," * 300),
    "local palette gif": encoded(PALETTE, "GIF", transparency=2, include_color_table=True),
    "animated gif": encoded(PALETTE, "GIF", **FRAMES),
    "bmp": encoded(RGB, "BMP"),
    "32-bit bmp": encoded(RGBA, "BMP"),
    "palette bmp": encoded(PALETTE, "BMP"),
    "webp": encoded(RGB, "WEBP"),
    "lossless webp": encoded(RGB, "WEBP", lossless=True),
    "webp with alpha": encoded(RGBA, "WEBP"),
    "animated webp": encoded(RGBA, "WEBP", **FRAMES),
    "one pixel": encoded(RGB.resize((1, 1)), "PNG"),
    "several strips": encoded(RGB.resize((1500, 1100)), "JPEG"),
    "several turned strips": encoded(RGB.resize((1500, 1100)), "JPEG", exif=exif(6)),
}


@pytest.fixture(scope="module")
def in_graph():
    signature = [tf.TensorSpec([None], tf.string)]
    return tf.function(lambda x: square_pixels(x, SIZE), signature, autograph=False)


def assert_like_pillow(pixels, photo):
    difference = np.abs(pixels - load_pixels(photo, SIZE))
    assert difference.max() <= 2 and difference.mean() < 0.3


@pytest.mark.parametrize("kind", PHOTOS)
def test_every_kind_of_file_gives_pillows_pixels(in_graph, kind):
    assert_like_pillow(in_graph([PHOTOS[kind]])[0], PHOTOS[kind])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("endian", "<>")
def test_every_orientation_is_honoured(in_graph, format, endian):
    photos = [encoded(RGB, format, exif=exif(turn, endian)) for turn in range(10)]
    for pixels, photo in zip(in_graph(photos), photos, strict=True):
        assert_like_pillow(pixels, photo)


def test_a_thumbnails_orientation_is_not_the_photos(in_graph):
    thumbnail = encoded(RGB.resize((8, 8)), "JPEG", exif=exif(3))
    segment = b"\xff\xff\xe2" + struct.pack(">H", len(thumbnail) + 2) + thumbnail
    photo = encoded(RGB, "JPEG", exif=exif(8))
    assert_like_pillow(in_graph([photo[:2] + segment + photo[2:]])[0], photo)


def test_a_tall_photo_is_resized_in_the_same_order(in_graph):
    noise = np.random.RandomState(0).randint(0, 2, (110, 55, 3), np.uint8) * 255
    photo = encoded(Image.fromarray(noise), "PNG")
    assert_like_pillow(in_graph([photo])[0], photo)


def test_sizes_may_differ_within_a_batch(in_graph):
    sizes = np.random.RandomState(0).randint(1, 200, (20, 2))
    photos = [encoded(patches(tuple(size), seed), "PNG") for seed, size in enumerate(sizes)]
    for pixels, photo in zip(in_graph(photos), photos, strict=True):
        assert_like_pillow(pixels, photo)


def test_damaged_exif_never_costs_the_photo(in_graph):
    random, tags = np.random.RandomState(0), np.frombuffer(exif(6), np.uint8)
    photos = []
    for _ in range(40):
        damaged = tags.copy()
        damaged[random.randint(6, len(tags), 3)] = random.randint(0, 256, 3)
        photos.append(encoded(RGB, "JPEG", exif=damaged.tobytes()[: random.randint(7, 60)]))
    brightness = np.mean(in_graph(photos), axis=(1, 2, 3))
    np.testing.assert_allclose(brightness, np.mean(RGB), atol=1)


def claiming(kind, offset, size):
    return PHOTOS[kind][:offset] + size + PHOTOS[kind][offset + len(size) :]


OVERSIZED = {
    "jpeg": claiming("jpeg", PHOTOS["jpeg"].index(b"\xff\xc0") + 5, b"\x32\x00" * 2),
    "png": claiming("palette png", 16, struct.pack(">II", 13000, 13000)),
    "thin png": claiming("palette png", 16, struct.pack(">II", 1, 70000)),
    "gif": claiming("gif", 6, struct.pack("<HH", 13000, 13000)),
    "bmp": claiming("bmp", 18, struct.pack("<ii", 13000, -13000)),
    "webp": claiming("webp", 26, struct.pack("<HH", 13000, 13000)),
    "lossless webp": claiming("lossless webp", 21, struct.pack("<I", 13000 + (13000 << 14))),
    "extended webp": claiming("webp with alpha", 24, (13000).to_bytes(3, "little") * 2),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_an_oversized_image_is_refused_by_its_header(in_graph, kind):
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large: the limit is 150 mega"):
        in_graph([PHOTOS["jpeg"], OVERSIZED[kind]])


@pytest.mark.parametrize("contents", [b"", b"not a photo", b"\x89PNG", encoded(RGB, "TIFF")])
def test_other_files_are_refused(in_graph, contents):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot decode the image"):
        in_graph([contents])


@pytest.mark.parametrize("kind", ["jpeg", "palette png", "transparent gif", "bmp", "webp"])
def test_a_cut_off_file_is_refused(in_graph, kind):
    for length in (5, 25, 60, len(PHOTOS[kind]) * 3 // 4):
        with pytest.raises(tf.errors.InvalidArgumentError):
            in_graph([PHOTOS[kind][:length]])
