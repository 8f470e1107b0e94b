"""Find photos by what they show, or by their likeness to a photo."""

from __future__ import annotations

import argparse

from keras_caption.cli import options
from keras_caption.errors import CaptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (TEXT | --like PHOTO) PATH [PATH ...] [options]"
    add = parser.add_argument
    text = add("text", metavar="TEXT", help='what to look for, in English: "a dog on a beach"')
    # With --like, the first path arrives as the text.
    paths = add("paths", nargs="+", default=[], metavar="PATH", help="photos, or folders of photos")
    text.required = paths.required = False
    add("--like", metavar="PHOTO", help="look for photos like this one, in place of a text")
    add("--top", type=options.positive, metavar="N", help="how many to give (default: 20)")
    add(
        "--skip",
        action="append",
        metavar="PATTERN",
        help='leave out what matches, such as "*-mask.png"; may be given several times',
    )
    add("--report", metavar="FILE", help="an HTML page that shows the photos")
    options.add_json(parser)
    options.add_overwrite(parser)


def run(arguments: argparse.Namespace) -> int:
    """A photo that cannot be read is named and left out; the exit code is then 1."""
    from keras_caption.library.finding import USUAL_TOP, printable, rank

    text, paths = arguments.text, arguments.paths
    if arguments.like is not None:
        text, paths = None, [text, *paths]
    if not paths or paths == [None]:
        raise CaptionError(
            'Give a text and where to look, as in `find "a red car" photos/`, or a photo, as in '
            "`find --like car.jpg photos/`."
        )
    matches, problems = rank(
        text,
        paths,
        arguments.like,
        arguments.top or USUAL_TOP,
        arguments.skip or (),
        arguments.report,
        arguments.overwrite,
    )
    for image, score in matches:
        if arguments.json:
            options.print_json({"image": str(image), "score": score})
        else:
            print(f"{printable(str(image))}\t{score:.4f}")
    return int(bool(problems))
