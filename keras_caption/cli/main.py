"""`keras-caption`: picks the command, and turns a user's mistake into one message."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress

from keras_caption import __version__
from keras_caption.cli import caption, evaluate, export, info, learn, prepare, score, train
from keras_caption.cli.quiet import quiet_libraries
from keras_caption.cli.signals import exit_status, signals_as_interrupts
from keras_caption.cli.standard_output import checked_standard_output
from keras_caption.errors import CaptionError

_COMMANDS = (caption, prepare, train, evaluate, score, learn, export, info)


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
    with signals_as_interrupts(), quiet_libraries():
        try:
            with checked_standard_output():
                arguments = build_parser().parse_args(argv)
                return arguments.run(arguments) or 0
        except BrokenPipeError:  # The reader, such as `head`, has had enough.
            return 1
        except _reported_errors() as error:
            _say(f"error: {_describe(error)}")
            return 1
        except KeyboardInterrupt as interrupt:
            _say("Interrupted. The same command carries on.")
            return exit_status(interrupt)


def _say(message: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(message, file=sys.stderr)


def _reported_errors() -> tuple[type[Exception], ...]:
    return (CaptionError, OSError, *_memory_errors())


def _memory_errors() -> tuple[type[Exception], ...]:
    """Looks for TensorFlow without importing it, as some commands never load it."""
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    return (MemoryError, errors.ResourceExhaustedError) if errors else (MemoryError,)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        place = error.filename2 or error.filename
        return (
            f"{error.strerror}{f': {place}' if place else ''}. Check the path, its permissions "
            "and the free disk space, then run the command again."
        )
    if isinstance(error, _memory_errors()):
        return "The memory or the disk is full. Free some, or use a smaller batch or model."
    return str(error)
