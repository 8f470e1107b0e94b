"""Caption photos and score the captions."""

from __future__ import annotations

import argparse

from keras_caption.cli import options
from keras_caption.presets import DEFAULT_PRESET, model_path
from keras_caption.storage.manifest import SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_model(parser)
    options.add_ensemble(parser)
    add = parser.add_argument
    add(
        "--against", metavar="M", help="compare with this preset or .keras file, on the same photos"
    )
    add(
        "--split",
        choices=(*SPLITS, "all"),
        help="default: test, or else val; if the data names no splits, every photo that the "
        "model has not seen",
    )
    add("--results", metavar="FILE", help="write the captions as COCO results JSON")
    add("--report", metavar="FILE", help="write an HTML page of photos, captions and scores")
    add(
        "--words",
        action="extend",
        type=options.word_list,
        metavar="W1,W2",
        help="also give precision, recall and f-score for the concept that these words name",
    )
    add("--synonyms", metavar="FILE", help="the things whose invention is counted, one a line")
    add("--no-meteor", dest="meteor", action="store_false", help="skip METEOR, which needs Java")
    options.add_overwrite(parser)
    options.add_json(parser)
    options.add_search(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = options.search_settings(arguments)
    from keras_caption.workflows.evaluation_files import check_files, read_synonyms

    models = [model_path(arguments.model)]
    if arguments.against is not None:
        models.append(model_path(arguments.against))
    ensemble = list(map(model_path, arguments.ensemble or ()))
    read_synonyms(arguments.synonyms)  # A bad file is refused before anything slow starts.
    # Whether a file is the user's or an input is known only once the data has been read.
    check_files(
        arguments.results, arguments.report, [*models, *ensemble, arguments.data], overwrite=True
    )
    data = options.load_data(arguments)
    from keras_caption.models.config import load
    from keras_caption.workflows.evaluation import evaluate

    model, *others = map(load, models)
    given = options.given(
        arguments, ("words", "synonyms", "meteor", "results", "report", "overwrite")
    )
    name = " + ".join([arguments.model or DEFAULT_PRESET, *(arguments.ensemble or ())])
    given |= {"names": (name, arguments.against), "ensemble": list(map(load, ensemble))}
    scores = evaluate(
        model, data, arguments.split, against=next(iter(others), None), **given, **settings
    )
    options.print_scores(scores, arguments.json)
