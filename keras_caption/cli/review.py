"""Correct a library's captions in a browser. Each edit is saved at once."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="a folder of photos that has been captioned")
    add("--out", metavar="TABLE", help="the library's table (default: the one that it uses)")
    add(
        "--sidecar", choices=("txt", "xmp"), help="write these sidecars too (default: those it has)"
    )
    add("--port", type=int, default=0, metavar="N", help="on 127.0.0.1 (default: any free one)")
    add("--no-browser", action="store_true", help="only print the address")


def run(arguments: argparse.Namespace) -> None:
    from keras_caption.library.review.server import review

    review(
        arguments.folder,
        out=arguments.out,
        sidecar=arguments.sidecar,
        port=arguments.port,
        browser=not arguments.no_browser,
    )
