"""Read photos and their captions into TFRecord shards."""

from __future__ import annotations

import argparse
import logging
from pathlib import Path

from keras_caption.cli import options
from keras_caption.data.manifest import MANIFEST_FILE, SPLITS

_SKIPPED_SHOWN = 10

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a folder or an annotation file")
    parser.add_argument("--out", required=True, metavar="DATA", help="the folder to write")
    parser.add_argument("--split", choices=SPLITS, help="put every image in this split")
    options.add_json(parser)
    options.add_source(parser)


def run(arguments: argparse.Namespace) -> None:
    from keras_caption.data.writing import write_prepared

    given = options.given(arguments, ("split", *options.SOURCE_OPTIONS))
    manifest = write_prepared(arguments.source, arguments.out, **given)
    if arguments.json:
        options.print_json(manifest.summary())
        return
    for name, split in manifest.splits.items():
        print(f"{name}: {split.images} images, {split.captions} captions")
    if manifest.skipped:
        listing = Path(arguments.out, MANIFEST_FILE)
        logger.warning("Skipped %d, all listed in %s:", len(manifest.skipped), listing)
        for item in manifest.skipped[:_SKIPPED_SHOWN]:
            logger.warning("  %s: %s", item.source, item.reason)
