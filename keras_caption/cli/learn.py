"""Teach a trained model new words from a few captioned photos, or from their names alone."""

from __future__ import annotations

import argparse
import logging
import shlex
from collections.abc import Iterable
from pathlib import Path

from keras_caption.cli import options
from keras_caption.errors import CaptionError
from keras_caption.storage.outputs import Output, check_outputs

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        nargs="?",
        metavar="DATA",
        help="captioned photos of the new things; without it, their names alone are used",
    )
    options.add_source(parser)
    options.add_model(parser)
    add = parser.add_argument
    add(
        "--words",
        action="extend",
        type=options.word_list,
        metavar="W1,W2",
        help="the words or names to learn; leave it out to see the data's frequent unknown words",
    )
    add("--out", metavar="FILE", help="the new .keras file")
    add("--overwrite", action="store_true", help="allow --out to replace a file")


def run(arguments: argparse.Namespace) -> None:
    options.model_path(arguments.model)
    if arguments.data is None and (arguments.words is None or _reads_data(arguments)):
        raise CaptionError(
            "Give DATA, a folder of captioned photos. To learn from names alone, give only "
            "--words, --out and --model."
        )
    (_propose if arguments.words is None else _learn)(arguments)


def _reads_data(arguments: argparse.Namespace) -> bool:
    return bool(options.given(arguments, options.SOURCE_OPTIONS))


def _learn(arguments: argparse.Namespace) -> None:
    from keras_caption.data.destination import input_files

    _check_output(arguments)
    data = None if arguments.data is None else options.load_data(arguments)
    if data is not None:
        _check_output(arguments, input_files(data.folder))
    model = options.load_model(arguments).learn(data, arguments.words)
    model.save(arguments.out)
    print(arguments.out, flush=True)
    from keras_caption.workflows.learning import review

    logger.info("%s", "\n".join(review(model, data, arguments.words)))


def _propose(arguments: argparse.Namespace) -> None:
    data, model = options.load_data(arguments), options.load_model(arguments)
    from keras_caption.learning.lesson import propose_words

    proposed = propose_words(model.vocabulary, data)
    if not proposed:
        raise CaptionError(
            "The model already knows every frequent word of these captions. To learn a rare one "
            "anew, name it with --words."
        )
    for word, count in proposed:
        print(f"{word}\t{count}")
    suggestion = shlex.quote(",".join(word for word, _ in proposed))
    hint = f"To learn these words, add: --words {suggestion}"
    if arguments.out:  # A script that asked for a file must not go on as if it were there.
        raise CaptionError(f"{arguments.out} was not written, as no words were named. {hint}")
    logger.warning("%s --out new.keras", hint)


def _check_output(arguments: argparse.Namespace, data_files: Iterable[Path] = ()) -> None:
    if not arguments.out or not arguments.out.endswith(".keras"):
        raise CaptionError("Name the new model's file with --out. It must end in .keras.")
    inputs = [options.model_path(arguments.model), *data_files]
    check_outputs([Output(arguments.out, "--out")], inputs=inputs, overwrite=arguments.overwrite)
