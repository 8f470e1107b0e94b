"""Finds a font that can draw a text, whatever its script."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from matplotlib import font_manager, get_data_path
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

_BUNDLED = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans or, if that lacks some characters, the installed font that has the most."""
    needed = {ord(character) for character in text if not character.isspace()}
    path = _BUNDLED
    if not needed <= _characters(path):
        path = max([path, *_installed()], key=lambda font: len(needed & _characters(font)))
    return ImageFont.truetype(path, size)


@cache
def _installed() -> list[str]:
    """Plain sans-serif faces first, so that they win ties."""

    def preference(path: str) -> tuple[bool, int, str]:
        name = Path(path).stem.removesuffix("-Regular")
        return "Sans" not in name, len(name), path

    # macOS's LastResort claims every character and draws a placeholder for each.
    fonts = [path for path in font_manager.findSystemFonts() if "LastResort" not in path]
    return sorted(fonts, key=preference)


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return frozenset()
    # Bitmap fonts, such as colour emoji, open at their own sizes only.
    return frozenset(font.get_charmap() if font.scalable else ())
