"""Read photos and their captions into TFRecord shards."""

from __future__ import annotations

import argparse

from keras_caption.cli import options, reading
from keras_caption.storage.manifest import SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a folder or an annotation file")
    parser.add_argument("--out", required=True, metavar="DATA", help="the folder to write")
    parser.add_argument("--split", choices=SPLITS, help="put every image in this split")
    options.add_overwrite(parser)
    options.add_json(parser)
    reading.add_source(parser)


def run(arguments: argparse.Namespace) -> None:
    from keras_caption.data.writing import write_prepared

    given = options.given(arguments, ("split", "overwrite", *reading.SOURCE_OPTIONS))
    manifest = write_prepared(arguments.source, arguments.out, **given)
    if arguments.json:
        options.print_json(manifest.summary())
        return
    for name, split in manifest.splits.items():
        print(f"{name}: {split.images} images, {split.captions} captions")
