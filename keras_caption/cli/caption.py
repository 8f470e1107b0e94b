"""Caption photos."""

from __future__ import annotations

import argparse
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from keras_caption.cli import options
from keras_caption.decoding.settings import MAX_BEAM_WIDTH, check_whole_number
from keras_caption.errors import CaptionError
from keras_caption.text.caption import Caption

if TYPE_CHECKING:
    from keras_caption.library.job import Summary
    from keras_caption.library.pipeline import Provider
    from keras_caption.library.run_options import LibraryOptions

_SETTINGS = ("ensemble", "include", "sample", "temperature", "top_k", "top_p", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="photos, or folders of photos")
    options.add_model(parser)
    options.add_ensemble(parser)
    add("--num-captions", type=int, default=1, metavar="N", help="captions for each photo")
    add(
        "--include",
        action="extend",
        type=options.word_list,
        metavar="WORD",
        help="a word that the caption must hold; may be given several times",
    )
    add("--attention", metavar="DIR", help="write a picture of where the model looked")
    add("--server", metavar="URL", help="ask TensorFlow Serving: http://HOST:8501/v1/models/NAME")
    add("--timeout", type=float, metavar="SECONDS", help="how long to wait for the server")
    add("--fast", action="store_true", default=None, help="run the model's quantised TFLite form")
    add(
        "--bfloat16",
        action=argparse.BooleanOptionalAction,
        help="compute in it, if the CPU or GPU has it, and not in float32; default: for SmolVLM",
    )
    add("--prefix", default="", metavar="TEXT", help="text to put in front of each caption")
    add("--min-confidence", type=float, metavar="X", help="leave less confident captions empty")
    add("--keywords", action="store_true", help="add words for each photo's things and place")
    add(
        "--skip",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave out the files and folders that match this glob; may be given several times",
    )
    options.add_json(parser)
    add(
        "--overwrite",
        action="store_true",
        help="replace the captions in sidecars, even a person's, and files of another kind",
    )
    add = parser.add_argument_group("files (the same command carries on)").add_argument
    add("--out", metavar="FILE", help="a .csv, .tsv or .jsonl table; your corrections are kept")
    add("--sidecar", choices=("txt", "xmp"), help="a file beside each photo")
    add("--alt-text", action="store_true", help="put the caption into XMP's alt text too")
    add("--lightroom", action="store_true", help="name a raw file's sidecar photo.xmp")
    add("--report", metavar="FILE", help="an HTML page of the photos and their captions")
    add("--encoding", metavar="NAME", help="that of a table that was saved again, such as cp1252")
    options.add_search(parser)
    add = parser.add_argument_group("sampling (any of these replaces the search)").add_argument
    add("--sample", action="store_true", default=None, help="draw captions at random")
    add("--temperature", type=float, metavar="X", help="below 1 is safer, above 1 bolder")
    add("--top-k", type=int, metavar="N", help="draw from the N likeliest words")
    add("--top-p", type=float, metavar="X", help="draw from the likeliest words that sum to X")
    add("--seed", type=int, metavar="N", help="draw the same captions again")


def run(arguments: argparse.Namespace) -> int:
    """A photo that cannot be read is named and costs no other its caption; the exit code is 1."""
    from keras_caption.images.folders import find_photos
    from keras_caption.library.job import caption_photos
    from keras_caption.library.providers import KerasProvider
    from keras_caption.library.run_options import LibraryOptions
    from keras_caption.library.summaries import forget_deleted

    names = tuple(field.name for field in dataclasses.fields(LibraryOptions))
    wanted = LibraryOptions(**options.given(arguments, names))
    if (
        wanted.keywords
        and wanted.sidecar == "txt"
        and not (wanted.out or wanted.report or arguments.json)
    ):
        raise CaptionError(
            "A text sidecar has no room for --keywords. Add --out, or use --sidecar xmp."
        )
    provider, pictures = _provider(arguments, wanted), None
    found = find_photos(arguments.paths, arguments.skip)
    photos = found.photos
    _say(*(f"error: {problem}" for problem in found.problems.values()))
    if not photos:
        forget_deleted(arguments.paths)
        _say(found.passed_over_line())
        return int(bool(found.problems))
    if arguments.attention and isinstance(provider, KerasProvider):
        from keras_caption.library.attention_folder import AttentionFolder

        pictures = AttentionFolder(arguments.attention, photos, provider.attention_picture)
        photos = pictures.photos

    def show(photo: Path, captions: list[Caption]) -> None:
        if pictures:
            pictures.add(photo)
        for caption in captions:
            keywords = list(caption.keywords or ())
            if arguments.json:
                record = {"image": str(photo), "caption": caption.text, "score": caption.score}
                more = {"keywords": keywords} if wanted.keywords else {}
                options.print_json({**record, "confidence": caption.confidence, **more})
            elif not wanted.writes_files:
                column = f"\t{', '.join(keywords)}" if wanted.keywords else ""
                print(f"{photo}\t{' '.join(caption.text.split())}{column}", flush=True)

    outputs = pictures.outputs if pictures else ()
    could_be_fast = not options.given(arguments, (*_SETTINGS, "attention", "fast", "server"))
    summary = caption_photos(photos, provider, wanted, show, outputs, could_be_fast)
    forget_deleted(arguments.paths, found.files)
    _say(*_sum_up(summary, wanted), found.passed_over_line())
    return int(bool(found.problems or summary.problems))


def _provider(arguments: argparse.Namespace, wanted: LibraryOptions) -> Provider:
    from keras_caption.library.api import provider_for

    check_whole_number("--num-captions", arguments.num_captions, 1, MAX_BEAM_WIDTH)
    server = None
    if arguments.server:
        from keras_caption.export.client import ServingClient

        server = ServingClient(arguments.server, **options.given(arguments, ("timeout",)))
    settings = options.search_settings(arguments) | options.given(arguments, _SETTINGS)
    return provider_for(
        wanted,
        settings,
        model=arguments.model,
        server=server,
        fast=bool(arguments.fast),
        bfloat16=arguments.bfloat16,
        attention=bool(arguments.attention),
        num_captions=arguments.num_captions,
    )


def _sum_up(summary: Summary, wanted: LibraryOptions) -> Iterator[str]:
    if wanted.writes_files:
        yield (
            f"Photos: {summary.captioned} captioned, {summary.kept} had a caption already, "
            f"{len(summary.problems)} with an error."
        )
    if summary.keywords_added:
        yield f"Keywords added to photos that had a caption: {summary.keywords_added}."
    if wanted.sidecar:
        yield f"Sidecars: {summary.sidecars_written} written."
    if wanted.min_confidence is not None:
        yield (
            f"Left empty, with a confidence below {wanted.min_confidence:g}: "
            f"{summary.unsure} of {summary.captioned} photos."
        )


def _say(*lines: str) -> None:
    for line in filter(None, lines):
        print(line, file=sys.stderr)
