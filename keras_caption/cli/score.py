"""Score any system's captions against references."""

from __future__ import annotations

import argparse

from keras_caption.cli import options, reading

_OPTIONS = (
    *("meteor", "result_column", "image_column", "caption_column"),
    *("language", "encoding", "task", "files", "wrappers"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="RESULTS", help="one caption an image: COCO results JSON, or a table")
    add(
        "references",
        metavar="REFERENCES",
        nargs="?",
        help="any caption file or folder; leave it out if RESULTS holds the references too",
    )
    add("--result-column", metavar="NAME", help="the results' column of the model's captions")
    add("--image-column", metavar="NAME", help="the results' column of the images' ids or names")
    add("--caption-column", metavar="NAME", help="the references' column of captions")
    reading.add_choices(parser)
    add("--no-meteor", dest="meteor", action="store_false", help="skip METEOR, which needs Java")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from keras_caption.workflows.scoring import score

    given = options.given(arguments, _OPTIONS)
    options.print_scores(score(arguments.results, arguments.references, **given), arguments.json)
