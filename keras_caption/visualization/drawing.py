"""What pictures and pages share: shrunken photos, and a font for any script."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from PIL import Image, ImageFont


def fitted(photo: Image.Image, longest_side: int) -> Image.Image:
    """An RGB copy in the photo's own shape."""
    scale = longest_side / max(photo.size)
    size = max(1, round(photo.width * scale)), max(1, round(photo.height * scale))
    return photo.convert("RGB").resize(size, Image.Resampling.LANCZOS, reducing_gap=2.0)


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans or, if that lacks some characters, the installed font that has the most."""
    from matplotlib import get_data_path  # Pages need no font, and should not wait for this.

    needed = {ord(character) for character in text if not character.isspace()}
    path = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
    if not needed <= _characters(path):
        path = max([path, *_installed()], key=lambda font: len(needed & _characters(font)))
    return ImageFont.truetype(path, size)


@cache
def _installed() -> list[str]:
    """Plain sans-serif faces first, so that they win ties."""
    from matplotlib import font_manager

    def preference(path: str) -> tuple[bool, int, str]:
        name = Path(path).stem.removesuffix("-Regular")
        return "Sans" not in name, len(name), path

    # macOS's LastResort claims every character and draws a placeholder for each.
    fonts = [path for path in font_manager.findSystemFonts() if "LastResort" not in path]
    return sorted(fonts, key=preference)


@cache
def _characters(path: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    # Bitmap fonts, such as colour emoji, open at their own sizes only.
    return frozenset(font.get_charmap() if font.scalable else ())
