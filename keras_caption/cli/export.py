"""Write a model for TensorFlow Serving, for devices or for a browser."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from keras_caption.cli import options
from keras_caption.export.formats import FORMATS, QUANTIZATIONS, export_kind
from keras_caption.presets import model_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", required=True, choices=FORMATS, help="for a server, a device or a browser")
    add("--out", required=True, metavar="DIR", help="savedmodel writes DIR/<next integer>")
    options.add_model(parser)
    add(
        "--quantize",
        choices=QUANTIZATIONS,
        default="none",
        help="of tflite's and web's weights: float16 halves the file, dynamic (int8) quarters it",
    )
    add("--split", action="store_true", help="encode and search in a file each, for a GPU")
    add("--merge-tokens", action="store_true", help="a quicker SigLIP, as in caption --fast")
    add(
        "--check-on",
        metavar="DATA",
        help="photos with captions, on which the export is compared with the model "
        "(default: the validation photos of the run that trained it, or else drawn pictures)",
    )
    options.add_overwrite(parser)
    options.add_search(parser)


def run(arguments: argparse.Namespace) -> None:
    """Prints where the export went."""
    kind = export_kind(
        arguments.format, arguments.quantize, arguments.split, arguments.merge_tokens
    )
    settings = options.search_settings(arguments)
    destination = kind.destination(arguments.out, next_version=True)
    destination.check(arguments.overwrite, inputs=[model_path(arguments.model)])
    model = options.load_model(arguments).pipeline()
    from keras_caption.export.api import write_export
    from keras_caption.workflows.run_folder import validation_data

    data = arguments.check_on or validation_data(model_path(arguments.model))
    finding = write_export(model, kind, destination, data, **settings)
    if data is None:
        finding += " To see what it loses on your own photos, add --check-on DATA."
    print(finding, file=sys.stderr)
    print(arguments.out if destination.path == Path(arguments.out) else destination.path)
