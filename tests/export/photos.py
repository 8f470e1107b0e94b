import io

import numpy as np
from PIL import Image


def patches(size=(90, 70), seed=0):
    """An RGBA picture that looks different from every side."""
    colours = np.random.RandomState(seed).randint(0, 256, (6, 8, 4), np.uint8)
    return Image.fromarray(colours).resize(size)


def encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x010F], tags[0x0112] = "A maker", orientation
    return tags.tobytes()
