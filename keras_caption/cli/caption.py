"""Caption photos."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from keras_caption.captions import Caption
from keras_caption.cli import options
from keras_caption.decoding.settings import MAX_BEAM_WIDTH, SamplingSettings, check_whole_number
from keras_caption.errors import CaptionError
from keras_caption.workflows.library.destinations import SIDECAR_KINDS, Files
from keras_caption.workflows.library.wording import Wording

if TYPE_CHECKING:
    from keras_caption.workflows.library.job import Summary
    from keras_caption.workflows.library.pipeline import Provider

_SAMPLING = ("temperature", "top_k", "top_p", "seed")
_FILES = ("out", "sidecar", "report")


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
    add("--prefix", default="", metavar="TEXT", help="text to put in front of each caption")
    add("--min-confidence", type=float, metavar="X", help="leave less confident captions empty")
    options.add_json(parser)
    options.add_overwrite(parser)
    add = parser.add_argument_group("files (the same command carries on)").add_argument
    add("--out", metavar="FILE", help="a .csv, .tsv or .jsonl table; its rows are always kept")
    add("--sidecar", choices=SIDECAR_KINDS, help="a file beside each photo that has no caption")
    add("--report", metavar="FILE", help="an HTML page on which to review and correct captions")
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
    from keras_caption.workflows.library.attention import AttentionFolder
    from keras_caption.workflows.library.job import caption_photos
    from keras_caption.workflows.library.photos import find_photos
    from keras_caption.workflows.library.providers import KerasProvider

    check_whole_number("--num-captions", arguments.num_captions, 1, MAX_BEAM_WIDTH)
    _refuse_conflicts(arguments)
    files = Files(**options.given(arguments, (*_FILES, "overwrite", "encoding")))
    wording = Wording(arguments.prefix, arguments.min_confidence)
    photos, missing = find_photos(arguments.paths)
    for problem in missing.values():
        print(f"error: {problem}", file=sys.stderr)
    if not photos:
        return 1
    provider, pictures = _provider(arguments, files), None
    if arguments.attention and isinstance(provider, KerasProvider):
        pictures = AttentionFolder(arguments.attention, photos, provider.attention_picture)
        photos = pictures.photos

    def show(photo: Path, captions: list[Caption]) -> None:
        if pictures:
            pictures.add(photo)
        for caption in captions:
            if arguments.json:
                record = {"image": str(photo), "caption": caption.text, "score": caption.score}
                options.print_json({**record, "confidence": caption.confidence})
            elif not files.wanted:
                print(f"{photo}\t{caption.text}", flush=True)

    summary = caption_photos(
        photos, provider, files, wording, show, pictures.outputs if pictures else ()
    )
    _sum_up(summary, files, wording)
    return int(bool(missing or summary.problems))


def _refuse_conflicts(arguments: argparse.Namespace) -> None:
    sampling = ("sample", *_SAMPLING)
    local = (
        "model",
        "ensemble",
        "fast",
        "include",
        "attention",
        *options.SEARCH_OPTIONS,
        *sampling,
    )
    several = ("num_captions",) if arguments.num_captions > 1 else ()
    for these, those, reason in (
        (("server",), local, "a server's model and search are fixed when it is exported"),
        (
            sampling,
            ("include", "attention", "beam_width", "diversity"),
            "that belongs to the beam search",
        ),
        (("fast",), ("include", "attention", *sampling), "the TFLite form only searches"),
        (("fast",), ("ensemble",), "the TFLite form holds one model"),
        (("min_confidence",), ("ensemble",), "an ensemble has no confidence"),
        (several, _FILES, "that holds one caption for each photo"),
    ):
        first, second = options.given(arguments, these), options.given(arguments, those)
        if first and second:
            one, other = (f"--{next(iter(names)).replace('_', '-')}" for names in (first, second))
            raise CaptionError(f"{one} cannot go with {other}: {reason}. Leave one out.")


def _provider(arguments: argparse.Namespace, files: Files) -> Provider:
    from keras_caption.workflows.library.providers import KerasProvider, ServerProvider

    if arguments.server:
        from keras_caption.export.client import ServingClient

        client = ServingClient(arguments.server, **options.given(arguments, ("timeout",)))
        return ServerProvider(client, arguments.num_captions)
    settings = files.search_defaults | options.search_settings(arguments)
    sampling = options.given(arguments, _SAMPLING)
    if arguments.fast:
        from keras_caption.workflows.library.fast import FastProvider

        return FastProvider(arguments.model, settings, arguments.num_captions)
    SamplingSettings(**{name: value for name, value in sampling.items() if name != "seed"})
    settings |= sampling | options.given(arguments, ("include", "ensemble"))
    sample = bool(sampling or arguments.sample)
    return KerasProvider(arguments.model, settings, arguments.num_captions, sample)


def _sum_up(summary: Summary, files: Files, wording: Wording) -> None:
    lines = []
    if files.wanted:
        lines.append(
            f"Photos: {summary.captioned} captioned, {summary.kept} had a caption already, "
            f"{len(summary.problems)} with an error."
        )
    if files.sidecar:
        remedy = " (--overwrite replaces them)" if summary.sidecars_kept else ""
        lines.append(
            f"Sidecars: {summary.sidecars_written} written, "
            f"{summary.sidecars_kept} captions left as they were{remedy}."
        )
    if wording.min_confidence is not None:
        lines.append(
            f"Left empty, with a confidence below {wording.min_confidence:g}: "
            f"{summary.unsure} of {summary.captioned} photos."
        )
    for line in lines:
        print(line, file=sys.stderr)
