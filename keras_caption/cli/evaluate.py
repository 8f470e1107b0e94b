"""Caption a split and score the captions."""

from __future__ import annotations

import argparse
import logging

from keras_caption.cli import options
from keras_caption.data.manifest import SPLITS

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_model(parser)
    add = parser.add_argument
    add("--split", choices=SPLITS, help="default: test, or val if there is no test split")
    add("--results", metavar="FILE", help="write the captions as COCO results JSON")
    add("--report", metavar="FILE", help="write an HTML page of photos, captions and scores")
    add(
        "--words",
        action="extend",
        type=options.word_list,
        metavar="W1,W2",
        help="also give precision, recall and f-score for the concept that these words name",
    )
    add("--no-meteor", dest="meteor", action="store_false", help="skip METEOR, which needs Java")
    options.add_json(parser)
    options.add_search(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = options.search_settings(arguments)
    options.model_path(arguments.model)
    data, model = options.load_data(arguments), options.load_model(arguments)
    from keras_caption.workflows.evaluation import default_split, evaluate

    split = arguments.split or default_split(data)
    logger.warning("Scoring the %d images of the %s split.", data._split(split).images, split)
    given = options.given(arguments, ("words", "meteor", "results", "report"))
    options.print_scores(evaluate(model, data, split, **given, **settings), arguments.json)
