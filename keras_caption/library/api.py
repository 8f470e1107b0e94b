"""`kc.caption_library`: the `caption` command, from Python."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from keras_caption.decoding.settings import SamplingSettings
from keras_caption.errors import CaptionError
from keras_caption.images.folders import find_photos
from keras_caption.library.job import caption_photos
from keras_caption.library.pipeline import Provider
from keras_caption.library.providers import FastProvider, KerasProvider, ServerProvider
from keras_caption.library.run_options import LibraryOptions
from keras_caption.library.summaries import forget_deleted
from keras_caption.presets import model_path, smolvlm
from keras_caption.storage.files import PathLike
from keras_caption.storage.model_file import read_config
from keras_caption.text.caption import Caption

if TYPE_CHECKING:
    from keras_caption.export.client import ServingClient
    from keras_caption.models import Captioner

_SAMPLING = ("sample", "temperature", "top_k", "top_p", "seed")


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
    keywords: bool = False,
    alt_text: bool = False,
    lightroom: bool = False,
    skip: str | Iterable[str] = (),
    fast: bool = False,
    bfloat16: bool | None = None,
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
        report: An HTML page of the photos and their captions, to look at or send to others.
        prefix: Text to put in front of each caption.
        min_confidence: Captions below it are left empty.
        keywords: Adds each photo's keywords to the table, the XMP sidecars and the page.
        alt_text: Puts the caption into the XMP sidecar's alt text too.
        lightroom: Names a raw file's sidecar `photo.xmp`, as Lightroom does.
        skip: Globs for the files and folders to leave out.
        fast: Runs the model's quantised TFLite form, which is made once and cached.
        bfloat16: Whether a model's file runs in it, where the machine has it. By default only
            SmolVLM does.
        overwrite: Replaces the sidecar's caption, even a person's, of each photo that has no row.
            Of two rival captions it keeps the table's. Also replaces an `out` or a `report` of
            another kind.
        encoding: That of an `out` that a spreadsheet has saved as something other than UTF-8.
        **settings: Search settings, as for `model.caption`. An `ensemble` may name files too.
            `sentence` is on by default if there is an `out`, a `sidecar` or a `report`.

    Returns:
        `captions`, the new caption of each photo, and `problems`, why a photo got none.
    """
    from keras_caption.export.client import ServingClient  # The command seldom needs it.

    options = LibraryOptions(
        out=out,
        sidecar=sidecar,
        report=report,
        prefix=prefix,
        min_confidence=min_confidence,
        keywords=keywords,
        alt_text=alt_text,
        lightroom=lightroom,
        overwrite=overwrite,
        encoding=encoding,
    )
    settings = {name: value for name, value in settings.items() if value is not None}
    if not settings.get("ensemble"):
        settings.pop("ensemble", None)
    if isinstance(model, ServingClient):
        provider = provider_for(options, settings, server=model, fast=fast)
    else:
        provider = provider_for(options, settings, model=model, fast=fast, bfloat16=bfloat16)
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    found = find_photos(paths, skip)
    if not found.photos:
        forget_deleted(paths)
    if found.passed_over:
        logging.getLogger(__name__).warning("%s", found.passed_over_line())
    if not found.photos and (found.problems or not found.passed_over):
        problems = " ".join(found.problems.values())
        raise CaptionError(problems or "No photos were given. Name a folder.")
    captions: dict[Path, Caption] = {}

    def keep(photo: Path, made: list[Caption]) -> None:
        captions[photo] = made[0]

    summary = caption_photos(found.photos, provider, options, keep)
    forget_deleted(paths, found.files)
    return LibraryResult(captions, found.problems | summary.problems)


def provider_for(
    options: LibraryOptions,
    settings: Mapping[str, Any],
    *,
    model: Captioner | PathLike | None = None,
    server: ServingClient | None = None,
    fast: bool = False,
    bfloat16: bool | None = None,
    attention: bool = False,
    num_captions: int = 1,
) -> Provider:
    """Refuses what cannot go together, and loads nothing.

    Args:
        settings: Those of the search or of sampling that the user gave.
    """
    values = {**vars(options), "model": model, "server": server, "bfloat16": bfloat16}
    flags = {"fast": fast, "attention": attention, "num_captions": num_captions > 1}
    given = [name for name, value in values.items() if value is not None]
    _refuse_conflicts({*given, *settings, *filter(flags.get, flags)}, settings)
    if server:
        return ServerProvider(server, num_captions)
    if isinstance(model, str | os.PathLike) and (
        attention or options.keywords or "min_confidence" in given
    ):
        _refuse_before_downloading(read_config(model_path(model)), options, attention)
    # People read the files, so their captions are sentences.
    settings = {"sentence": True, **settings} if options.writes_files else dict(settings)
    if fast:
        if model is None or isinstance(model, str | os.PathLike):
            return FastProvider(model, settings, num_captions)
        raise CaptionError("fast=True needs the model's file. Save the model, and pass its path.")
    sample = settings.pop("sample", False) or any(name in settings for name in _SAMPLING)
    names = {field.name for field in dataclasses.fields(SamplingSettings)} & settings.keys()
    SamplingSettings(**{name: settings[name] for name in names})  # Refuses a bad value at once.
    return KerasProvider(model, settings, num_captions, sample, bfloat16)


def _refuse_before_downloading(
    config: Mapping[str, Any], options: LibraryOptions, attention: bool
) -> None:
    """Any other model shows at its first photo what it cannot give."""
    if config["architecture"] != smolvlm.ARCHITECTURE:
        return
    if attention:
        raise CaptionError(
            "SmolVLM has no attention to show. Leave out --attention, or use a model that attends "
            "to a grid, such as the preset flickr8k-large."
        )
    confidence, keywords = 1.0 if config["calibration"] else None, () if config["names"] else None
    options.worded(Caption("", 0.0, confidence, keywords))


def _refuse_conflicts(given: set[str], settings: Iterable[str]) -> None:
    for these, those, reason in (
        (
            ("server",),
            ("model", "fast", "bfloat16", "attention", *settings),
            "a server's model and search are fixed when it is exported",
        ),
        (
            _SAMPLING,
            ("include", "attention", "beam_width", "diversity"),
            "that belongs to the beam search",
        ),
        (("fast",), ("include", "attention", *_SAMPLING), "the TFLite form only searches"),
        (("fast",), ("ensemble",), "the TFLite form holds one model"),
        (("fast",), ("bfloat16",), "the TFLite form computes in integers"),
        (("min_confidence",), ("ensemble",), "an ensemble has no confidence"),
        (("num_captions",), ("out", "sidecar", "report"), "that holds one caption for each photo"),
    ):
        first, second = ([name for name in names if name in given] for names in (these, those))
        if first and second:
            one, other = (f"--{names[0].replace('_', '-')}" for names in (first, second))
            raise CaptionError(f"{one} cannot go with {other}: {reason}. Leave one out.")
