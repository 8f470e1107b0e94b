"""What makes a TFLite bundle a static site: the page, its module and the browser's runtime."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from keras_caption.export import litert_js
from keras_caption.export.destinations import METADATA_FILE
from keras_caption.storage.files import write_text

if TYPE_CHECKING:
    from keras_caption.export.pipeline import Job

PART_BYTES = 20_000_000  # Cloudflare Pages takes files of up to 25 MiB.
PART_NAMES = "*.tflite.[0-9][0-9][0-9]"

_PAGE = Path(__file__).with_name("page")
_HEAVY_PAGE_BYTES = 100 * 2**20

logger = logging.getLogger(__name__)


def write(job: Job, folder: Path) -> None:
    from keras_caption.export import bundle  # which loads TensorFlow

    write_page(folder)
    bundle.write(job, folder)
    size = sum(path.stat().st_size for path in folder.glob("*.tflite"))
    if size > _HEAVY_PAGE_BYTES and job.quantize in ("none", "float16"):
        logger.warning(
            "Every visitor of this page downloads %d MiB. --quantize dynamic makes it smaller.",
            size / 2**20,
        )
    cut_models(folder)


def write_page(folder: Path) -> None:
    for name, content in site_files().items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def cut_models(folder: Path) -> None:
    """Replaces each model file that a host might refuse by numbered parts."""
    large = [path for path in sorted(folder.glob("*.tflite")) if path.stat().st_size > PART_BYTES]
    if not large:
        return
    metadata = json.loads((folder / METADATA_FILE).read_bytes())
    metadata["parts"] = {path.name: _cut(path) for path in large}
    write_text(folder / METADATA_FILE, json.dumps(metadata))


def _cut(model: Path) -> list[str]:
    names: list[str] = []
    with model.open("rb") as file:
        while part := file.read(PART_BYTES):
            names.append(f"{model.name}.{len(names) + 1:03}")
            model.with_name(names[-1]).write_bytes(part)
    model.unlink()
    return names


def site_names() -> list[str]:
    return [*(path.name for path in _page_files()), *litert_js.FILES]


def site_files() -> dict[str, bytes]:
    """The content of each of `site_names`, the same for every model. It may need a download."""
    return {path.name: path.read_bytes() for path in _page_files()} | litert_js.runtime_files()


def _page_files() -> list[Path]:
    return sorted(path for path in _PAGE.iterdir() if path.suffix in (".html", ".css", ".js"))
