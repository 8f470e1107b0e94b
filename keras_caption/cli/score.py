"""Score any system's captions, given as COCO results JSON."""

from __future__ import annotations

import argparse

from keras_caption.cli import options
from keras_caption.errors import CaptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="RESULTS", help='JSON: [{"image_id": ..., "caption": ...}, ...]')
    add("references", metavar="REFERENCES", help="COCO captions JSON")
    add("--no-meteor", dest="meteor", action="store_false", help="skip METEOR, which needs Java")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from keras_caption.data.readers.results import read_references, read_results
    from keras_caption.metrics.scores import score_captions

    results = read_results(arguments.results)
    references = {str(key): texts for key, texts in read_references(arguments.references).items()}
    if strangers := [key for key in results if not references.get(str(key))]:
        raise CaptionError(
            f"{len(strangers)} of the {len(results)} results, such as image_id {strangers[0]!r}, "
            f"have no caption in {arguments.references}. Give the references of the same split."
        )
    aligned = [references[str(key)] for key in results]
    scores = score_captions(list(results.values()), aligned, meteor=arguments.meteor)
    options.print_scores(scores, arguments.json)
