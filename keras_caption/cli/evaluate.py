"""Score the captions of a model, or of an export that --model names."""

from __future__ import annotations

import argparse
from pathlib import Path

from keras_caption.cli import options
from keras_caption.presets import DEFAULT_PRESET, PRESETS, model_path
from keras_caption.storage.manifest import SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_model(parser)
    options.add_ensemble(parser)
    add = parser.add_argument
    add("--against", metavar="M", help="compare with this model or export, on the same photos")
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
    add(
        "--bfloat16",
        action=argparse.BooleanOptionalAction,
        help="quicker, if the CPU or GPU has it (default: only for SmolVLM)",
    )
    options.add_overwrite(parser)
    options.add_json(parser)
    options.add_search(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = options.search_settings(arguments)
    from keras_caption.export.exported import is_export
    from keras_caption.workflows.evaluation_files import check_files, read_synonyms

    name, ensemble = arguments.model or DEFAULT_PRESET, arguments.ensemble or []
    compared = [name] if arguments.against is None else [name, arguments.against]
    exports = [Path(each) for each in compared if each not in PRESETS and is_export(each)]
    inputs = [model_path(each) for each in compared if Path(each) not in exports]
    inputs += [*map(model_path, ensemble), *exports]
    read_synonyms(arguments.synonyms)  # A bad file is refused before anything slow starts.
    # Whether a file is the user's or an input is known only once the data has been read.
    check_files(arguments.results, arguments.report, [*inputs, arguments.data], overwrite=True)
    data = options.load_data(arguments)
    from keras_caption.workflows.evaluation import evaluate, load_for_scoring

    model, *others = (
        each if Path(each) in exports else load_for_scoring(each, arguments.bfloat16)
        for each in compared
    )
    scores = evaluate(
        model,
        data,
        arguments.split,
        against=next(iter(others), None),
        ensemble=[load_for_scoring(each, arguments.bfloat16) for each in ensemble],
        labels=(" + ".join([name, *ensemble]), arguments.against),
        **options.given(
            arguments, ("words", "synonyms", "meteor", "results", "report", "overwrite")
        ),
        **settings,
    )
    options.print_scores(scores, arguments.json)
