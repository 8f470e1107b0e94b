"""Write a model for TensorFlow Serving or for devices."""

from __future__ import annotations

import argparse

from keras_caption.cli import options
from keras_caption.export.formats import FORMATS, QUANTIZATIONS, resolve_format


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", required=True, choices=FORMATS, help="for a server, or for a device")
    add("--out", required=True, metavar="DIR", help="savedmodel writes DIR/<next integer>")
    options.add_model(parser)
    add(
        "--quantize",
        choices=QUANTIZATIONS,
        default="none",
        help="of tflite's weights: float16 halves the file, dynamic (int8) quarters it",
    )
    options.add_search(parser)


def run(arguments: argparse.Namespace) -> None:
    """Prints where the export went."""
    resolve_format(arguments.format, arguments.quantize)
    settings = options.search_settings(arguments)
    model = options.load_model(arguments).pipeline()
    from keras_caption.export.api import export_model, export_next_version

    if arguments.format == "savedmodel":
        print(export_next_version(model, arguments.out, **settings))
    else:
        export_model(model, arguments.out, "tflite", quantize=arguments.quantize, **settings)
        print(arguments.out)
