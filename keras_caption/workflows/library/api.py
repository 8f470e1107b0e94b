"""`kc.caption_library`: the `caption` command, from Python."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from keras_caption.captions import Caption
from keras_caption.errors import CaptionError
from keras_caption.export.client import ServingClient
from keras_caption.files import PathLike
from keras_caption.workflows.library.destinations import Files
from keras_caption.workflows.library.fast import FastProvider
from keras_caption.workflows.library.job import caption_photos
from keras_caption.workflows.library.photos import find_photos
from keras_caption.workflows.library.pipeline import Provider
from keras_caption.workflows.library.providers import KerasProvider, ServerProvider
from keras_caption.workflows.library.wording import Wording

if TYPE_CHECKING:
    from keras_caption.models import Captioner


class LibraryResult(NamedTuple):
    captions: dict[Path, Caption]  # those that this call made
    problems: dict[Path, str]


def caption_library(
    paths: PathLike | Iterable[PathLike],
    model: Captioner | ServingClient | PathLike | None = None,
    *,
    out: PathLike | None = None,
    sidecar: str | None = None,
    report: PathLike | None = None,
    prefix: str = "",
    min_confidence: float | None = None,
    fast: bool = False,
    overwrite: bool = False,
    encoding: str | None = None,
    **settings: Any,
) -> LibraryResult:
    """Captions the photos that have no caption yet. Calling it again carries on.

    Args:
        paths: A photo or a folder of photos, or several.
        model: A model, a `ServingClient`, or what `load` takes.
        out: A `.csv`, `.tsv` or `.jsonl` table, which gets a row for each photo.
        sidecar: `"txt"` or `"xmp"`, for a file beside each photo.
        report: A page on which to review and correct the captions.
        prefix: Text to put in front of each caption.
        min_confidence: Captions below it are left empty.
        fast: Runs the model's quantised TFLite form, which is made once and cached.
        overwrite: Replaces the captions in sidecars, and an `out` or `report` of another kind.
        encoding: That of an `out` that a spreadsheet has saved as something other than UTF-8.
        **settings: Search settings, as for `model.caption`. An `ensemble` may name files too.
            `sentence` is on by default if there is an `out`, a `sidecar` or a `report`.

    Returns:
        `captions`, the new caption of each photo, and `problems`, why a photo got none.
    """
    files = Files(out, sidecar, report, overwrite, encoding)
    settings = {name: value for name, value in settings.items() if value is not None}
    wording, provider = Wording(prefix, min_confidence), _provider(model, fast, settings, files)
    photos, missing = find_photos([paths] if isinstance(paths, str | os.PathLike) else paths)
    if not photos:
        raise CaptionError(" ".join(missing.values()) or "No photos were given. Name a folder.")
    captions: dict[Path, Caption] = {}

    def keep(photo: Path, found: list[Caption]) -> None:
        captions[photo] = found[0]

    summary = caption_photos(photos, provider, files, wording, keep)
    return LibraryResult(captions, missing | summary.problems)


def _provider(
    model: Captioner | ServingClient | PathLike | None,
    fast: bool,
    settings: dict[str, Any],
    files: Files,
) -> Provider:
    if isinstance(model, ServingClient):
        if fast or settings:
            raise CaptionError(
                "A server's model and search are fixed when it is exported. Leave out "
                f"{'fast' if fast else next(iter(settings))}."
            )
        return ServerProvider(model)
    settings = files.search_defaults | settings
    if not fast:
        return KerasProvider(model, settings)
    if model is None or isinstance(model, str | os.PathLike):
        return FastProvider(model, settings)
    raise CaptionError("fast=True needs the model's file. Save the model, and pass its path.")
