"""Score any system's captions against references."""

from __future__ import annotations

import argparse

from keras_caption.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="RESULTS", help="one caption an image: COCO results JSON, or a table")
    add("references", metavar="REFERENCES", help="COCO captions JSON, or any other caption file")
    add("--caption-column", metavar="NAME", help="the references' column of captions")
    add("--encoding", metavar="NAME", help="the text encoding, such as cp1252")
    add("--no-meteor", dest="meteor", action="store_false", help="skip METEOR, which needs Java")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from keras_caption.data.readers.results import read_references, read_results
    from keras_caption.metrics.scores import score

    results = read_results(arguments.results, arguments.encoding)
    references = read_references(arguments.references, arguments.encoding, arguments.caption_column)
    paired = {image: references.of(image) for image in results}
    options.print_scores(score(results, paired, meteor=arguments.meteor), arguments.json)
