"""Caption photos."""

from __future__ import annotations

import argparse
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_caption.cli import options
from keras_caption.decoding.settings import MAX_BEAM_WIDTH, SamplingSettings, check_whole_number
from keras_caption.errors import CaptionError

if TYPE_CHECKING:
    from keras_caption.models import Captioner

Captions = Sequence[tuple[str, float]]
Results = Iterator[tuple[Path, Captions | CaptionError]]

_SAMPLING = ("temperature", "top_k", "top_p", "seed")
_PHOTOS_AT_ONCE = 8

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="photos, or folders of photos")
    options.add_model(parser)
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
    options.add_json(parser)
    options.add_search(parser)
    add = parser.add_argument_group("sampling (any of these replaces the search)").add_argument
    add("--sample", action="store_true", default=None, help="draw captions at random")
    add("--temperature", type=float, metavar="X", help="below 1 is safer, above 1 bolder")
    add("--top-k", type=int, metavar="N", help="draw from the N likeliest words")
    add("--top-p", type=float, metavar="X", help="draw from the likeliest words that sum to X")
    add("--seed", type=int, metavar="N", help="draw the same captions again")


def run(arguments: argparse.Namespace) -> int:
    """A photo that cannot be read is named and costs no other its caption; the exit code is 1."""
    check_whole_number("--num-captions", arguments.num_captions, 1, MAX_BEAM_WIDTH)
    _refuse_conflicts(arguments)
    paths, problems = _find_photos(arguments.paths)
    for problem in problems:
        logger.error("error: %s", problem)
    if not paths:
        return 1
    failed = bool(problems)
    for path, result in (_from_server if arguments.server else _from_model)(arguments, paths):
        if isinstance(result, CaptionError):
            logger.error("error: %s", result)
            failed = True
            continue
        for text, score in result:
            if arguments.json:
                options.print_json({"image": str(path), "caption": text, "score": score})
            else:
                print(f"{path}\t{text}", flush=True)
    return int(failed)


def _refuse_conflicts(arguments: argparse.Namespace) -> None:
    sampling = ("sample", *_SAMPLING)
    local = ("model", "include", "attention", *options.SEARCH_OPTIONS, *sampling)
    for these, those, reason in (
        (("server",), local, "a server's model and search are fixed when it is exported"),
        (sampling, ("include", "attention", "beam_width"), "that belongs to the beam search"),
    ):
        first, second = options.given(arguments, these), options.given(arguments, those)
        if first and second:
            one, other = (f"--{next(iter(names)).replace('_', '-')}" for names in (first, second))
            raise CaptionError(f"{one} cannot go with {other}: {reason}. Leave one out.")


def _find_photos(names: Sequence[str]) -> tuple[list[Path], list[str]]:
    from keras_caption.data.images import find_images

    paths, problems = [], []
    for path in map(Path, names):
        if not path.exists():
            problems.append(f"{path} does not exist. Check the path.")
        elif found := find_images(path) if path.is_dir() else [path]:
            paths += found
        else:
            problems.append(f"There are no photos in {path}. Check the path.")
    return paths, problems


def _from_model(arguments: argparse.Namespace, paths: list[Path]) -> Results:
    from keras_caption.data.images import load_pixels

    settings, sampling = options.search_settings(arguments), options.given(arguments, _SAMPLING)
    SamplingSettings(**{name: value for name, value in sampling.items() if name != "seed"})
    model = options.load_model(arguments)
    caption: Callable[..., Any] = model.search
    if sampling or arguments.sample:
        caption = model.sample
        settings.update(sampling)
    elif arguments.include:
        settings["include"] = arguments.include
    if arguments.attention:
        model._require_attention()
        settings.setdefault("beam_width", max(arguments.num_captions, model._settings().beam_width))
    picture_names: set[str] = set()
    remaining = iter(paths)
    while batch := list(itertools.islice(remaining, _PHOTOS_AT_ONCE)):
        readable, pixels = [], []
        for path in batch:
            try:
                pixels.append(load_pixels(path, model._encoder.image_size))
                readable.append(path)
            except CaptionError as error:
                yield path, error
        captions = caption(pixels, num_captions=arguments.num_captions, **settings)
        yield from zip(readable, captions, strict=True)
        for path in readable if arguments.attention else ():
            _save_picture(model, path, Path(arguments.attention), settings, picture_names)


def _save_picture(
    model: Captioner, path: Path, folder: Path, settings: dict[str, Any], taken: set[str]
) -> None:
    """The suffix keeps a picture from replacing its photo; the number, from replacing another."""
    names = (f"{path.stem}{f'-{n}' if n > 1 else ''}.attention.png" for n in itertools.count(1))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    model.attention_picture(path, **settings).save(folder / name)


def _from_server(arguments: argparse.Namespace, paths: list[Path]) -> Results:
    from keras_caption.data.images import PhotoError
    from keras_caption.export.client import ServingClient

    client = ServingClient(arguments.server, **options.given(arguments, ("timeout",)))
    for path in paths:  # One at a time, as a bad photo fails its whole request.
        try:
            yield path, client.search([path], num_captions=arguments.num_captions)[0]
        except PhotoError as error:
            yield path, error
