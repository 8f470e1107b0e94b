"""`keras-caption`: picks the command. It imports little until it can answer a Ctrl-C."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keras_caption import __version__, backend

if TYPE_CHECKING:
    from argparse import ArgumentParser

_COMMANDS = (
    *("caption", "review", "find", "history"),
    *("prepare", "train", "evaluate", "score", "learn", "export", "info"),
)
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv`, it takes the process to be its own."""

    def command() -> int | None:
        arguments = build_parser().parse_args(argv)
        return arguments.run(arguments)

    backend.owns_process = argv is None
    try:
        return importlib.import_module("keras_caption.cli.process").run(command)
    except KeyboardInterrupt:  # It came before the command began, or after it had ended.
        return _INTERRUPTED


def build_parser() -> ArgumentParser:
    from argparse import ArgumentParser

    parser = ArgumentParser(
        prog="keras-caption", description="Train, score and deploy a small image captioner."
    )
    parser.add_argument("--version", action="version", version=f"keras-caption {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        command = importlib.import_module(f"keras_caption.cli.{name}")
        # No abbreviations: an option added later would break the scripts that used them.
        subparser = commands.add_parser(
            name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser
