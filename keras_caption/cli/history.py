"""Show the captions and keywords that people wrote, and that have since been replaced."""

from __future__ import annotations

import argparse
import sys
from datetime import datetime

from keras_caption.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="a folder of photos that has been captioned")
    add("--out", metavar="TABLE", help="its table, if that is not found")
    add("--forget", action="store_true", help="erase them for good, instead of showing them")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from keras_caption.library.editing import Library
    from keras_caption.library.finding import printable

    library = Library(arguments.folder, arguments.out)
    replaced = list(library.replaced())
    if arguments.forget:
        library.forget()
        print(f"Earlier captions erased: {len(replaced)}.", file=sys.stderr)
        return 0
    for name, version in replaced:
        path = str(library.folder / name)
        seen = datetime.fromtimestamp(version.time).astimezone().strftime("%Y-%m-%d %H:%M")
        seen = seen if version.time else ""
        if arguments.json:
            fields = {"caption": version.text, "seen": seen, "place": version.source}
            options.print_json({"image": path, **fields})
        else:
            print(printable(path), printable(version.text), seen, version.source, sep="\t")
    if not replaced:
        print("No caption that a person wrote has been replaced.", file=sys.stderr)
    return 0
