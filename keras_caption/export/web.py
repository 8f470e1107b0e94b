"""What makes a TFLite bundle a static site: the page, its module and the browser's runtime."""

from __future__ import annotations

from pathlib import Path

from keras_caption.export import litert_js

_PAGE = Path(__file__).with_name("page")


def site_names() -> list[str]:
    return [*(path.name for path in _page_files()), *litert_js.FILES]


def site_files() -> dict[str, bytes]:
    """The content of each of `site_names`, the same for every model. It may need a download."""
    return {path.name: path.read_bytes() for path in _page_files()} | litert_js.runtime_files()


def _page_files() -> list[Path]:
    return sorted(path for path in _PAGE.iterdir() if path.suffix in (".html", ".css", ".js"))
