"""`keras-caption`: picks the command, and turns a user's mistake into one message."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from keras_caption import __version__
from keras_caption.cli import caption, evaluate, export, info, learn, prepare, score, train
from keras_caption.cli.quiet import quiet_libraries
from keras_caption.errors import CaptionError

_COMMANDS = (caption, prepare, train, evaluate, score, learn, export, info)
_INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keras-caption", description="Train, score and deploy a small image captioner."
    )
    parser.add_argument("--version", action="version", version=f"keras-caption {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        name = command.__name__.rpartition(".")[2]
        # No abbreviations: an option added later would break the scripts that used them.
        subparser = commands.add_parser(
            name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    with quiet_libraries():
        try:
            return arguments.run(arguments) or 0
        except BrokenPipeError:  # The reader, such as `head`, has had enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except (CaptionError, OSError) as error:
            print(f"error: {_describe(error)}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Interrupted. The same command carries on.", file=sys.stderr)
            return _INTERRUPTED


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        place = error.filename2 or error.filename
        return (
            f"{error.strerror}{f': {place}' if place else ''}. Check the path, its permissions "
            "and the free disk space, then run the command again."
        )
    return str(error)
