"""Attention pictures: where the model looked for each word."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from PIL.PngImagePlugin import PngInfo

from keras_caption.errors import CaptionError
from keras_caption.storage.files import PathLike, atomic_path
from keras_caption.storage.outputs import is_marked, marker
from keras_caption.visualization.drawing import fitted, font_for

_KIND = "attention"
_PANEL = 256
_NARROWEST_CELL = 128
_MAX_COLUMNS = 5
_GAP = 12
_LABEL_SIZE, _LABEL_HEIGHT = 20, 34
_TITLE_SIZE, _TITLE_HEIGHT = 26, 40
_INK = (28, 32, 40)
_SHADE, _GLOW = (10, 14, 30), (255, 226, 130)


@dataclass(eq=False)
class AttentionPicture:
    """The photo, then a panel for each word, lit where the model looked. Shows in a notebook.

    `attention` is `[words, rows, columns]`, and its grid covers the whole photo. With `hard`, a
    spot marks each word's most likely location.
    """

    photo: Image.Image = field(repr=False)
    words: list[str]
    attention: np.ndarray = field(repr=False)
    caption: str
    hard: bool = False

    def __post_init__(self) -> None:
        self.words = [word.strip() for word in self.words]
        relative_maps(self.attention, self.words)  # A wrong shape fails here, not at display.

    def render(self) -> Image.Image:
        photo = fitted(self.photo, _PANEL)
        mask_of = _spot if self.hard else _smooth
        grids = relative_maps(self.attention, self.words)
        panels = [photo, *(_lit(photo, mask_of(grid, photo.size)) for grid in grids)]
        return _sheet(self.caption, panels, ["", *self.words])

    def save(self, path: PathLike) -> None:
        """Writes the format that the suffix names, such as .png or .jpg."""
        if Image.registered_extensions().get(Path(path).suffix.lower()) not in Image.SAVE:
            raise CaptionError(f"Cannot save a picture as {path}. End the name in .png or .jpg.")
        with atomic_path(path) as partial:
            notes = PngInfo()
            notes.add_text("Comment", marker(_KIND))
            self.render().save(partial, quality=90, pnginfo=notes, comment=marker(_KIND))

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.render().save(buffer, "PNG")
        return buffer.getvalue()


def is_attention_picture(path: Path) -> bool:
    return is_marked(_KIND)(path)


def relative_maps(attention: np.ndarray, words: Sequence[str]) -> np.ndarray:
    """`[words, rows, columns]` from 0 to 1, each word's map divided by its own peak."""
    maps = np.asarray(attention, dtype=np.float32)
    if maps.ndim != 3 or len(maps) != len(words) or 0 in maps.shape[1:]:
        raise CaptionError(
            f"The attention has shape {maps.shape}, for {len(words)} words. "
            "Give one grid for each word: [words, rows, columns]."
        )
    maps = np.nan_to_num(maps).clip(min=0)
    return maps / np.maximum(maps.max(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny)


def _smooth(grid: np.ndarray, size: tuple[int, int]) -> Image.Image:
    # Blurred on the square that the encoder saw, where cells are as wide as high.
    square = Image.fromarray(np.round(255 * grid).astype(np.uint8))
    square = square.resize((_PANEL, _PANEL), Image.Resampling.BILINEAR)
    square = square.filter(ImageFilter.GaussianBlur(0.3 * _PANEL / max(grid.shape)))
    gain = 255 / max(int(np.max(np.asarray(square))), 1)
    return square.point(lambda value: round(value * gain)).resize(size)


def _spot(grid: np.ndarray, size: tuple[int, int]) -> Image.Image:
    rows, columns = grid.shape
    row, column = divmod(int(grid.argmax()), columns)
    x, y = (column + 0.5) * size[0] / columns, (row + 0.5) * size[1] / rows
    radius = max(12.0, 0.7 * math.sqrt(size[0] * size[1] / grid.size))
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).ellipse((x - radius, y - radius, x + radius, y + radius), fill=255)
    return mask.filter(ImageFilter.GaussianBlur(1.5))


def _lit(photo: Image.Image, mask: Image.Image) -> Image.Image:
    # The glow keeps attention visible on dark subjects, where undimming alone shows nothing.
    lit = Image.blend(photo, Image.new("RGB", photo.size, _GLOW), 0.35)
    grey = photo.convert("L").convert("RGB")
    shaded = Image.blend(grey, Image.new("RGB", photo.size, _SHADE), 0.6)
    return Image.composite(lit, shaded, mask)


def _sheet(title: str, panels: list[Image.Image], labels: list[str]) -> Image.Image:
    rows = math.ceil(len(panels) / _MAX_COLUMNS)
    columns = math.ceil(len(panels) / rows)
    cell, height = max(panels[0].width, _NARROWEST_CELL), panels[0].height
    width = _GAP + columns * (cell + _GAP)
    lines = _wrapped(title, width - 2 * _GAP)
    top = 2 * _GAP + _TITLE_HEIGHT * len(lines)
    row_height = height + _LABEL_HEIGHT + _GAP // 2
    sheet = Image.new("RGB", (width, top + rows * row_height), "white")
    for index, line in enumerate(lines):
        middle = width // 2, _GAP + index * _TITLE_HEIGHT + _TITLE_HEIGHT // 2
        _write(sheet, line, middle, _TITLE_SIZE, width - 2 * _GAP)
    for index, (panel, label) in enumerate(zip(panels, labels, strict=True)):
        row, column = divmod(index, columns)
        x, y = _GAP + column * (cell + _GAP) + cell // 2, top + row * row_height
        sheet.paste(panel, (x - panel.width // 2, y))
        _write(sheet, label, (x, y + height + _LABEL_HEIGHT // 2), _LABEL_SIZE, cell)
    return sheet


def _wrapped(text: str, width: int) -> list[str]:
    text = " ".join(text.split())
    length = font_for(text, _TITLE_SIZE).getlength(text)
    return textwrap.wrap(text, max(1, int(len(text) * width / max(length, 1))))


def _write(sheet: Image.Image, text: str, middle: tuple[int, int], size: int, width: int) -> None:
    """Draws one centred line, smaller if it would be wider than `width`."""
    text = " ".join(text.split())
    font = font_for(text, size)
    if (length := font.getlength(text)) > width:
        font = font.font_variant(size=max(1, int(size * width / length)))
    ImageDraw.Draw(sheet).text(middle, text, font=font, fill=_INK, anchor="mm")
