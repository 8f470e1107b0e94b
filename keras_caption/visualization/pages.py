"""Writing an HTML page that holds its own styles, scripts and photos."""

from __future__ import annotations

import base64
import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from keras_caption.storage.files import PathLike, atomic_path
from keras_caption.storage.outputs import marker

_SHARED = Path(__file__).parent


def write_page(
    path: PathLike,
    template: str,
    kind: str,
    scripts: Sequence[str] = (),
    folder: Path = _SHARED,
    **values: Any,
) -> None:
    """Besides `values`, the template gets the `marker` of its kind, `script` and `script_hash`.

    Args:
        folder: Where the page's own files are. Those that pages share are found too.
    """
    loader = jinja2.FileSystemLoader([folder, _SHARED])
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    script = "".join(loader.get_source(environment, name)[0] for name in scripts)
    pieces = environment.get_template(template).generate(
        marker=marker(kind),
        script=script,
        script_hash=in_base64(hashlib.sha256(script.encode()).digest()),
        **values,
    )
    # "replace" is for file names that are not valid Unicode.
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace") as page,
    ):
        page.writelines(pieces)


def bare_jpeg(thumbnail: Image.Image, quality: int) -> bytes:
    """Clears the thumbnail's `info`, as a shared page should not carry the photos' comments."""
    thumbnail.info.clear()
    thumbnail.save(jpeg := io.BytesIO(), "JPEG", quality=quality, optimize=True)
    return jpeg.getvalue()


def in_base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def resource(name: str) -> str:
    return (_SHARED / name).read_text(encoding="utf-8")
